// Work on each row of a matrix by a team of threads, which can sum along it.
#pragma once

#include "kernels/cuda/threads.cuh"

namespace oarlock::kernels::cuda {

// One thread's view of a row. The team is part of a warp, a warp, or a whole block. All its threads
// must make the same calls, and all get the same results. Functions take an element's index in the
// matrix.
class Row {
 public:
  __device__ Row(int64_t number, int64_t columns, int team)
      : number_(number), columns_(columns), team_(team), member_(threadIdx.x & (team - 1)) {}

  __device__ int64_t number() const { return number_; }
  __device__ int64_t first() const { return number_ * columns_; }
  // True for one thread of the team.
  __device__ bool leads() const { return member_ == 0; }

  template <typename Body>
  __device__ void ForEach(Body body) const {
    for (int64_t column = member_; column < columns_; column += team_) body(first() + column);
  }

  template <typename Term>
  __device__ float Sum(Term term) const {
    return Fold(0, term, [](float a, float b) { return a + b; });
  }

  template <typename Term>
  __device__ float Mean(Term term) const {
    return Sum(term) / static_cast<float>(columns_);
  }

  template <typename Term>
  __device__ float Max(Term term) const {
    return Fold(-INFINITY, term, [](float a, float b) { return Larger(a, b); });
  }

 private:
  template <typename Term, typename Merge>
  __device__ float Fold(float value, Term term, Merge merge) const {
    ForEach([&](int64_t i) { value = merge(value, term(i)); });

    // The mask names this team alone: the warp's other teams may be past the last row.
    const int lanes = min(team_, kWarpThreads);
    const unsigned first_lane = (threadIdx.x % kWarpThreads) & ~(lanes - 1);
    const unsigned mask = (~0U >> (kWarpThreads - lanes)) << first_lane;
    for (int distance = lanes / 2; distance > 0; distance /= 2) {
      value = merge(value, __shfl_xor_sync(mask, value, distance));
    }
    if (team_ <= kWarpThreads) return value;

    constexpr int kWarps = kBlockThreads / kWarpThreads;
    __shared__ float of_warps[kWarps];
    if (threadIdx.x % kWarpThreads == 0) of_warps[threadIdx.x / kWarpThreads] = value;
    __syncthreads();
    value = of_warps[0];
    for (int warp = 1; warp < kWarps; ++warp) value = merge(value, of_warps[warp]);
    __syncthreads();
    return value;
  }

  int64_t number_;
  int64_t columns_;
  int team_;
  int member_;
};

template <typename Body>
__global__ void ForEachRowKernel(Matrix matrix, int team, Body body) {
  const int64_t number = ThreadNumber() / team;
  if (number < matrix.rows) body(Row(number, matrix.columns, team));
}

// body(row) in every thread of each row's team.
template <typename Body>
void ForEachRow(Matrix matrix, cudaStream_t stream, Body body) {
  const int team = matrix.columns > 2 * kBlockThreads
                       ? kBlockThreads
                       : PowerOfTwoFor(CeilDiv(matrix.columns, 2), kWarpThreads);
  Launch(ForEachRowKernel<Body>, BlocksFor(matrix.rows * team), stream, matrix, team, body);
}

}  // namespace oarlock::kernels::cuda
