// Launchers for softmax and its loss. See sizes.h for what all launchers promise.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/cuda/sizes.h"

namespace oarlock::kernels::cuda {

void Softmax(Matrix matrix, const float* x, float* y, cudaStream_t stream);
void SoftmaxGrad(Matrix matrix, const float* y, const float* dy, float* dx, cudaStream_t stream);

void SoftmaxCrossEntropy(Matrix matrix, const float* x, const float* labels, float* loss,
                         cudaStream_t stream);
void SoftmaxCrossEntropyGrad(Matrix matrix, const float* x, const float* labels, const float* dloss,
                             float* dx, cudaStream_t stream);

}  // namespace oarlock::kernels::cuda
