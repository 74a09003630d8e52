#pragma once

#include <string>

#include "base/status.h"
#include "job/yaml.h"

namespace oarlock::job {

// Applies "dotted.key=YAML" to a canonical tree, which then needs to be made canonical again.
Status ApplyOverride(const std::string& assignment, Node& job);

}  // namespace oarlock::job
