#pragma once

#include <string>

#include "base/status.h"

namespace oarlock::rpc {

// Makes one job's credentials for mutual TLS, readable by this user alone. They hold no host name:
// whoever has them is a member. Refuses to replace any that exist.
Status WriteCredentials(const std::string& folder);

}  // namespace oarlock::rpc
