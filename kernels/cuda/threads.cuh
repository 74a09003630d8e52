// Ways to spread independent work over a GPU's threads.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "base/shape.h"
#include "kernels/cuda/sizes.h"

namespace oarlock::kernels::cuda {

inline constexpr int kWarpThreads = 32;
inline constexpr int kBlockThreads = 256;

// The least power of two that reaches `value`, but no more than `most`.
inline int PowerOfTwoFor(int64_t value, int most) {
  int power = 1;
  while (power < value && power < most) power *= 2;
  return power;
}

inline unsigned BlocksFor(int64_t threads) { return CeilDiv(threads, kBlockThreads); }

template <typename Function, typename... Arguments>
void Launch(Function kernel, dim3 blocks, cudaStream_t stream, Arguments... arguments) {
  kernel<<<blocks, kBlockThreads, 0, stream>>>(arguments...);
}

__device__ inline int64_t ThreadNumber() {
  return int64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
}

// These let a NaN through, which fmaxf does not.
__device__ inline float Larger(float a, float b) { return a > b || isnan(a) ? a : b; }
__device__ inline float Relu(float x) { return x < 0 ? 0 : x; }

template <typename Body>
__global__ void ForEachKernel(int64_t count, Body body) {
  if (ThreadNumber() < count) body(ThreadNumber());
}

// body(i) for each i in [0, count).
template <typename Body>
void ForEach(int64_t count, cudaStream_t stream, Body body) {
  Launch(ForEachKernel<Body>, BlocksFor(count), stream, count, body);
}

// What one instruction can load or store.
struct alignas(16) Quad {
  float lanes[4];
};

// Zeros past `count`, and for a null tensor.
__device__ inline Quad LoadQuad(const float* values, int64_t first, int64_t count) {
  Quad quad = {};
  if (values == nullptr) return quad;
  if (first + 4 <= count) return *reinterpret_cast<const Quad*>(values + first);
#pragma unroll
  for (int lane = 0; lane < 3; ++lane) {
    if (first + lane < count) quad.lanes[lane] = values[first + lane];
  }
  return quad;
}

__device__ inline void StoreQuad(const Quad& quad, float* values, int64_t first, int64_t count) {
  if (first + 4 <= count) {
    *reinterpret_cast<Quad*>(values + first) = quad;
    return;
  }
#pragma unroll
  for (int lane = 0; lane < 3; ++lane) {
    if (first + lane < count) values[first + lane] = quad.lanes[lane];
  }
}

template <typename Function, typename... Quads>
__device__ Quad MapQuad(Function function, int64_t column, int64_t columns, Quads... inputs) {
  Quad output;
#pragma unroll
  for (int lane = 0; lane < 4; ++lane) {
    output.lanes[lane] = function(column, inputs.lanes[lane]...);
    if (++column == columns) column = 0;
  }
  return output;
}

template <typename Function, typename... Inputs>
__global__ void MapKernel(Matrix matrix, float* output, Function function, Inputs... inputs) {
  const int64_t count = matrix.rows * matrix.columns;
  const int64_t first = ThreadNumber() * 4;
  if (first >= count) return;
  const Quad quad =
      MapQuad(function, first % matrix.columns, matrix.columns, LoadQuad(inputs, first, count)...);
  StoreQuad(quad, output, first, count);
}

// output[i] = function(the column of i, inputs[i]...). An input may be the output, or null, which
// reads as zeros.
template <typename Function, typename... Inputs>
void MapColumns(Matrix matrix, cudaStream_t stream, float* output, Function function,
                Inputs... inputs) {
  Launch(MapKernel<Function, Inputs...>, BlocksFor(CeilDiv(matrix.rows * matrix.columns, 4)),
         stream, matrix, output, function, inputs...);
}

template <typename Function>
struct IgnoreColumn {
  template <typename... Values>
  __device__ float operator()(int64_t /*column*/, Values... values) const {
    return function(values...);
  }

  Function function;
};

// output[i] = function(inputs[i]...).
template <typename Function, typename... Inputs>
void Map(int64_t count, cudaStream_t stream, float* output, Function function, Inputs... inputs) {
  MapColumns({1, count}, stream, output, IgnoreColumn<Function>{function}, inputs...);
}

}  // namespace oarlock::kernels::cuda
