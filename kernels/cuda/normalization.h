// Launchers for batch and layer norm. See sizes.h for what all launchers promise.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>

#include "kernels/cuda/sizes.h"

namespace oarlock::kernels::cuda {

// Channels are the matrix's columns.
struct Norm {
  Matrix matrix;
  float epsilon;
};

struct NormTensors {
  const float* x;
  const float* scale;
  const float* shift;
  const float* residual;  // Batch norm's; may be null.
  float* y;
};

struct NormGradTensors {
  const float* x;
  const float* dy;
  const float* scale;
  float* dx;
  float* dscale;
  float* dshift;
};

size_t BatchNormWorkspaceBytes(Matrix matrix);
void BatchNorm(Norm norm, bool relu, NormTensors tensors, float* moments, std::byte* workspace,
               cudaStream_t stream);
void BatchNormInference(Norm norm, bool relu, NormTensors tensors, const float* mean,
                        const float* variance, std::byte* workspace, cudaStream_t stream);
// `y`, the result of a ReLU, may be null. So may `dresidual`, which needs `y`.
void BatchNormGrad(Norm norm, NormGradTensors tensors, const float* moments, const float* y,
                   float* dresidual, std::byte* workspace, cudaStream_t stream);

void LayerNorm(Norm norm, NormTensors tensors, cudaStream_t stream);
size_t LayerNormGradWorkspaceBytes(Matrix matrix);
void LayerNormGrad(Norm norm, NormGradTensors tensors, std::byte* workspace, cudaStream_t stream);

void Standardize(Matrix matrix, const float* x, const float* mean, const float* variance, float* y,
                 cudaStream_t stream);

}  // namespace oarlock::kernels::cuda
