// Launchers for ops that move or broadcast elements. See sizes.h for what all launchers promise.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/cuda/sizes.h"

namespace oarlock::kernels::cuda {

// y[i] = scale * (the element of x at step i of the walk): a broadcast or a transposition.
void Gather(const Walk& walk, float scale, const float* x, float* y, cudaStream_t stream);

enum class Combination { kAdd, kMultiply };

// The walks have the same number of steps.
void Combine(Combination combination, const Walk& walk_a, const float* a, const Walk& walk_b,
             const float* b, float* y, cudaStream_t stream);

void ReadBand(Band band, const float* whole, float* part, cudaStream_t stream);
void WriteBand(Band band, const float* part, float* whole, cudaStream_t stream);

// The elements below the diagonal of each of `matrices.rows` squares, `matrices.columns` wide.
void Triangle(Matrix matrices, const float* x, float* y, cudaStream_t stream);
void TriangleGrad(Matrix matrices, const float* dy, float* dx, cudaStream_t stream);

}  // namespace oarlock::kernels::cuda
