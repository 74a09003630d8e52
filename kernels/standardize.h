// CUDA code includes this header.
#pragma once

#include <cfloat>
#include <cmath>

#include "base/random.h"

namespace oarlock::kernels {

// One over a column's deviation; or zero where that is lost in the rounding of its mean, so that a
// column which training saw constant stays zero whatever it holds later.
OARLOCK_HOST_DEVICE inline float StandardizingFactor(float mean, float variance) {
  const float deviation = sqrtf(variance);
  return variance < FLT_MIN || deviation <= FLT_EPSILON * fabsf(mean) ? 0 : 1 / deviation;
}

}  // namespace oarlock::kernels
