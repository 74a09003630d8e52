#pragma once

namespace oarlock {

// "0.1.0".
const char* Version();

}  // namespace oarlock
