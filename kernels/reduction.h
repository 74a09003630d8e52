// Combining the parts of a step, on host memory. No pointer need be aligned, and an output may be
// one of the inputs. Add and SumOfSquares take denormals for zero.
#pragma once

#include <cstdint>

#include "proto/variable.pb.h"

namespace oarlock::kernels {

void Add(const float* left, const float* right, int64_t count, float* sum);

// Not finite if any value is not, or if squares overflow float32. The order of the additions
// depends on `count` alone, not on alignment or the instruction set.
double SumOfSquares(const float* values, int64_t count);

// Moments are [3, channels]: the count, the mean, and the sum of squared deviations. Either side
// may have a count of zero.
void MergeMoments(const float* left, const float* right, int64_t channels, float* merged);

// Moves a running mean, or a running unbiased variance, toward a batch's. A batch of one value has
// no variance, and leaves it as it was.
void TrackMoments(const proto::Tracking& tracking, const float* moments, int64_t channels,
                  const float* source, float* target);

}  // namespace oarlock::kernels
