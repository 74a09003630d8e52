#include "kernels/cuda/reduce.h"

#include "kernels/cuda/fold.cuh"

namespace oarlock::kernels::cuda {
namespace {

template <typename Number>
struct Total {
  __device__ static Total Empty() { return {0}; }
  __device__ Total Merge(Total other) const { return {value + other.value}; }

  Number value;
};

struct Maximum {
  __device__ static Maximum Empty() { return {-INFINITY}; }
  __device__ Maximum Merge(Maximum other) const { return {Larger(value, other.value)}; }

  float value;
};

}  // namespace

size_t ReduceWorkspaceBytes(Axes axes) { return FoldWorkspaceBytes(axes); }

void Reduce(Reduction reduction, Axes axes, const float* x, float* y, std::byte* workspace,
            cudaStream_t stream) {
  if (reduction == Reduction::kMax) {
    return Fold<Maximum>(
        axes, workspace, stream, [=] __device__(int64_t i, int64_t) { return Maximum{x[i]}; },
        [=] __device__(int64_t output, Maximum maximum) { y[output] = maximum.value; });
  }
  const float divisor = reduction == Reduction::kMean ? axes.length : 1;
  Fold<Total<float>>(
      axes, workspace, stream, [=] __device__(int64_t i, int64_t) { return Total<float>{x[i]}; },
      [=] __device__(int64_t output, Total<float> total) { y[output] = total.value / divisor; });
}

size_t ReduceMaxGradWorkspaceBytes(Axes axes) {
  return FoldWorkspaceBytes(axes) + axes.outer * axes.inner * sizeof(float);
}

void ReduceMaxGrad(Axes axes, const float* x, const float* y, const float* dy, float* dx,
                   std::byte* workspace, cudaStream_t stream) {
  auto* shares = reinterpret_cast<float*>(workspace + FoldWorkspaceBytes(axes));
  Fold<Total<int64_t>>(
      axes, workspace, stream,
      [=] __device__(int64_t i, int64_t output) { return Total<int64_t>{x[i] == y[output]}; },
      [=] __device__(int64_t output, Total<int64_t> ties) {
        shares[output] = dy[output] / static_cast<float>(ties.value);
      });
  ForEach(axes.outer * axes.length * axes.inner, stream, [=] __device__(int64_t i) {
    const int64_t output = i / axes.inner / axes.length * axes.inner + i % axes.inner;
    // A maximum of NaN has no ties, and a share among none makes each gradient NaN.
    dx[i] = (x[i] == y[output] ? 1 : 0) * shares[output];
  });
}

}  // namespace oarlock::kernels::cuda
