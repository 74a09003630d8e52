#pragma once

#include <memory>
#include <string>

#include "rpc/role.h"

namespace oarlock::pserver {

// The pserver process. Its transport is listening, and trainers can reach it at `address`.
std::unique_ptr<rpc::Role> MakeRole(rpc::Environment environment, const std::string& coordinator,
                                    const std::string& address);

}  // namespace oarlock::pserver
