// Launchers for ops on single elements. See sizes.h for what all launchers promise.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/cuda/sizes.h"

namespace oarlock::kernels::cuda {

enum class ActivationFunction { kRelu, kLeakyRelu, kElu, kGelu, kSilu, kSigmoid, kTanh, kSoftplus };

struct Activation {
  ActivationFunction function;
  float alpha;
};

void Activate(Activation activation, int64_t count, const float* x, float* y, cudaStream_t stream);
void ActivateGrad(Activation activation, int64_t count, const float* x, const float* dy, float* dx,
                  cudaStream_t stream);

// In place. `bias`, with a value for each column, may be null.
void AddBiasAndRelu(Matrix matrix, const float* bias, bool relu, float* y, cudaStream_t stream);

void Fill(int64_t count, float value, float* y, cudaStream_t stream);

struct DropoutMask {
  double rate;
  uint64_t key;
  int64_t step;
  int64_t first_row;
};

void Dropout(DropoutMask mask, Matrix matrix, const float* x, float* y, cudaStream_t stream);

enum class ElementLoss { kSigmoidCrossEntropy, kSquaredError };

void Loss(ElementLoss kind, int64_t count, const float* x, const float* target, float* loss,
          cudaStream_t stream);
void LossGrad(ElementLoss kind, int64_t count, const float* x, const float* target,
              const float* dloss, float* dx, cudaStream_t stream);

}  // namespace oarlock::kernels::cuda
