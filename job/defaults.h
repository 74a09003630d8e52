// What a job must say, what it may leave out, and which keys go together.
#pragma once

#include "base/status.h"
#include "job/yaml.h"

namespace oarlock::job {

// Fills in a canonical tree whose values have passed Bind.
Status Complete(Node& job);

}  // namespace oarlock::job
