#include "kernels/reduction.h"

#include <algorithm>

#include "kernels/denormals.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduction.cc"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::HWY_NAMESPACE {
namespace {

// Value i goes to running sum i % kSums, whatever the width of a vector.
constexpr int64_t kSums = 64;
// Short enough for float32 sums to lose next to nothing.
constexpr int64_t kBlock = 64 * kSums;

void AddRange(const float* left, const float* right, int64_t count, float* sum) {
  Map(count, sum, [](Vector a, Vector b) { return a + b; }, left, right);
}

float SquaresOfBlock(const float* values, int64_t count) {
  constexpr int64_t kVectors = kSums / kLanes;
  Vector sums[kVectors];
  for (Vector& sum : sums) sum = Zeros();
  int64_t index = 0;
  for (; index + kSums <= count; index += kSums) {
#pragma GCC unroll 16
    for (int64_t i = 0; i < kVectors; ++i) {
      const Vector value = AllLanes::Load(values + index + i * kLanes);
      sums[i] += value * value;
    }
  }
  float tree[kSums];
#pragma GCC unroll 16
  for (int64_t i = 0; i < kVectors; ++i) AllLanes::Store(sums[i], tree + i * kLanes);
  Map(
      count - index, tree, [](Vector sum, Vector value) { return sum + value * value; }, tree,
      values + index);
#pragma GCC unroll 8
  for (int64_t half = kSums / 2; half > 0; half /= 2) {
    for (int64_t i = 0; i < half; ++i) tree[i] += tree[i + half];
  }
  return tree[0];
}

double SquaresOfRange(const float* values, int64_t count) {
  double sum = 0;
  for (int64_t index = 0; index < count; index += kBlock) {
    sum += SquaresOfBlock(values + index, std::min(kBlock, count - index));
  }
  return sum;
}

}  // namespace
}  // namespace oarlock::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::kernels {

HWY_EXPORT(AddRange);
HWY_EXPORT(SquaresOfRange);

void Add(const float* left, const float* right, int64_t count, float* sum) {
  const FlushDenormals flush;
  HWY_DYNAMIC_DISPATCH(AddRange)(left, right, count, sum);
}

double SumOfSquares(const float* values, int64_t count) {
  const FlushDenormals flush;
  return HWY_DYNAMIC_DISPATCH(SquaresOfRange)(values, count);
}

void MergeMoments(const float* left, const float* right, int64_t channels, float* merged) {
  for (int64_t count = 0; count < channels; ++count) {
    const int64_t mean = count + channels;
    const int64_t squares = mean + channels;
    if (left[count] == 0 || right[count] == 0) {
      const float* other = left[count] == 0 ? right : left;
      for (const int64_t index : {count, mean, squares}) merged[index] = other[index];
      continue;
    }
    const double total = static_cast<double>(left[count]) + right[count];
    const double gap = static_cast<double>(right[mean]) - left[mean];
    const double shift = gap * right[count] / total;
    merged[squares] = gap * shift * left[count] + left[squares] + right[squares];
    merged[mean] = left[mean] + shift;
    merged[count] = total;
  }
}

void TrackMoments(const proto::Tracking& tracking, const float* moments, int64_t channels,
                  const float* source, float* target) {
  const bool mean = tracking.moment() == proto::Tracking::MEAN;
  for (int64_t channel = 0; channel < channels; ++channel) {
    const double count = moments[channel];
    if (count < (mean ? 1 : 2)) {
      target[channel] = source[channel];
      continue;
    }
    const double batch =
        mean ? moments[channels + channel] : moments[2 * channels + channel] / (count - 1);
    target[channel] = (1 - tracking.momentum()) * source[channel] + tracking.momentum() * batch;
  }
}

}  // namespace oarlock::kernels
#endif
