#pragma once

#include "base/status.h"
#include "job/yaml.h"

namespace oarlock::job {

// What Complete does for the `data` section.
Status CompleteData(Node& data);

}  // namespace oarlock::job
