#pragma once

#include <memory>
#include <string>

#include "kernels/device.h"
#include "rpc/role.h"

namespace oarlock::trainer {

// The trainer process. It holds no state of the job, so it may come and go.
std::unique_ptr<rpc::Role> MakeRole(rpc::Environment environment, const std::string& coordinator,
                                    std::unique_ptr<kernels::Device> device);

}  // namespace oarlock::trainer
