#include <algorithm>
#include <cmath>

#include "checkpoint/integrity.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "checkpoint/finite.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace oarlock::checkpoint::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// How many leading values, in whole groups of vectors, are surely finite.
size_t FinitePrefix(const float* values, size_t count) {
  const hn::ScalableTag<float> floats;
  const size_t lanes = hn::Lanes(floats);
  size_t done = 0;
  for (; done + 4 * lanes <= count; done += 4 * lanes) {
    const auto finite = [&](size_t vector) {
      return hn::IsFinite(hn::LoadU(floats, values + done + vector * lanes));
    };
    if (!hn::AllTrue(floats, hn::And(hn::And(finite(0), finite(1)), hn::And(finite(2), finite(3)))))
      break;
  }
  return done;
}

}  // namespace
}  // namespace oarlock::checkpoint::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace oarlock::checkpoint {

HWY_EXPORT(FinitePrefix);

std::optional<int64_t> FirstNonFinite(std::span<const float> values) {
  const size_t prefix = HWY_DYNAMIC_DISPATCH(FinitePrefix)(values.data(), values.size());
  const auto found = std::find_if(values.begin() + prefix, values.end(),
                                  [](float value) { return !std::isfinite(value); });
  return found == values.end() ? std::nullopt : std::optional(found - values.begin());
}

}  // namespace oarlock::checkpoint
#endif
