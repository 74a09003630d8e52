#include "base/version.h"

namespace oarlock {

const char* Version() { return OARLOCK_VERSION; }

}  // namespace oarlock
