// Softmax over the last axis, and the loss that is built on it.
#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/cpu/kernel.h"
#include "kernels/cpu/split.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/softmax.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace oarlock::kernels::HWY_NAMESPACE {
namespace {

constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

// Calls kBody for each row of the first input.
template <void kBody(const KernelArguments& arguments, int64_t row, int64_t width)>
Plan ByRows(const KernelSpec& spec, int threads) {
  const int64_t width = spec.inputs[0].back();
  const Split split(threads, ElementCount(spec.inputs[0]) / width, width);
  return {[=](const KernelArguments& arguments) {
    split.Run([&](Share rows) {
      for (int64_t row = rows.begin; row < rows.end; ++row) kBody(arguments, row, width);
    });
  }};
}

// y = scale * softmax(x).
HWY_INLINE void ScaledSoftmax(const float* x, int64_t width, float scale, float* y) {
  const Vector largest = Splat(FoldRow<Maximum>(width, x));
  const float sum = FoldRow<Sum>(width, [&](int64_t i, auto lanes) OARLOCK_INLINE {
    const Vector power = Exp(lanes.Load(x + i) - largest);
    lanes.Store(power, y + i);
    return power;
  });
  Map(width, y, [factor = scale / sum](Vector power) { return power * Splat(factor); }, y);
}

bool IsClass(float label, int64_t classes) { return label >= 0 && label < classes; }

void Softmax(const KernelArguments& arguments, int64_t row, int64_t width) {
  ScaledSoftmax(arguments.inputs[0] + row * width, width, 1, arguments.outputs[0] + row * width);
}

void SoftmaxGrad(const KernelArguments& arguments, int64_t row, int64_t width) {
  const float* y = arguments.inputs[0] + row * width;
  const float* dy = arguments.inputs[1] + row * width;
  const float mean = FoldRow<Sum>(width, [&](int64_t i, auto lanes) OARLOCK_INLINE {
    return lanes.Load(y + i) * lanes.Load(dy + i);
  });
  Map(
      width, arguments.outputs[0] + row * width,
      [=](Vector y, Vector dy) { return y * (dy - Splat(mean)); }, y, dy);
}

void CrossEntropy(const KernelArguments& arguments, int64_t row, int64_t width) {
  const float* x = arguments.inputs[0] + row * width;
  const float label = arguments.inputs[1][row];
  const float largest = FoldRow<Maximum>(width, x);
  const float sum = FoldRow<Sum>(width, [&](int64_t i, auto lanes) OARLOCK_INLINE {
    return Exp(lanes.Load(x + i) - Splat(largest));
  });
  arguments.outputs[0][row] =
      IsClass(label, width) ? largest - x[static_cast<int64_t>(label)] + std::log(sum) : kNaN;
}

void CrossEntropyGrad(const KernelArguments& arguments, int64_t row, int64_t width) {
  const float label = arguments.inputs[1][row];
  const float dloss = arguments.inputs[2][row];
  float* dx = arguments.outputs[0] + row * width;
  if (IsClass(label, width)) {
    ScaledSoftmax(arguments.inputs[0] + row * width, width, dloss, dx);
    dx[static_cast<int64_t>(label)] -= dloss;
  } else {
    std::fill_n(dx, width, kNaN);
  }
}

KernelTable Table() {
  return {{"softmax", ByRows<Softmax>},
          {"softmax_grad", ByRows<SoftmaxGrad>},
          {"softmax_cross_entropy", ByRows<CrossEntropy>},
          {"softmax_cross_entropy_grad", ByRows<CrossEntropyGrad>}};
}

}  // namespace
}  // namespace oarlock::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
OARLOCK_EXPORT_TABLE(SoftmaxKernels)
#endif
