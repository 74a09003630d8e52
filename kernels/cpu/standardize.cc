#include "kernels/standardize.h"

#include <algorithm>

#include "kernels/cpu/kernel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/standardize.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/columns-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::HWY_NAMESPACE {
namespace {

Plan Standardize(const KernelSpec& spec, int threads) {
  Plan plan;
  const Columns columns(spec.inputs[0][0], ElementCount(spec.inputs[1]), threads);
  const Scratch<float> mean_line = plan.Reserve<float>(columns.line());
  const Scratch<float> factor_line = plan.Reserve<float>(columns.line());
  plan.run = [=](const KernelArguments& arguments) {
    float* means = mean_line.In(arguments);
    float* factors = factor_line.In(arguments);
    std::copy_n(arguments.inputs[1], columns.channels(), means);
    std::transform(means, means + columns.channels(), arguments.inputs[2], factors,
                   StandardizingFactor);
    columns.Repeat(means);
    columns.Repeat(factors);
    const float* x = arguments.inputs[0];
    float* y = arguments.outputs[0];
    columns.ForEach([=](int64_t index, int64_t column, auto lanes) OARLOCK_INLINE {
      const Vector centered = lanes.Load(x + index) - lanes.Load(means + column);
      lanes.Store(centered * lanes.Load(factors + column), y + index);
    });
  };
  return plan;
}

KernelTable Table() { return {{"standardize", Standardize}}; }

}  // namespace
}  // namespace oarlock::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OARLOCK_EXPORT_TABLE(StandardizeKernels)
#endif
