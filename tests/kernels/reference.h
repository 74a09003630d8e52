// Each forward op of docs/ops.md, written plainly in float64. The `relu` flag is left to the
// caller.
#pragma once

#include <cstdint>
#include <vector>

#include "base/shape.h"
#include "kernels/device.h"

namespace oarlock::kernels::reference {

struct Tensor {
  explicit Tensor(Shape sizes) : shape(std::move(sizes)), values(ElementCount(shape)) {}

  Shape shape;
  std::vector<double> values;
};

using Tensors = std::vector<Tensor>;

// Both halves of each counter matter.
inline constexpr RunContext kContext = {.step = (int64_t{3} << 32) + 7, .first_row = 1000};

// Works out its outputs' shapes for itself, so that those of graph/ are checked too.
using Function = Tensors(const Tensors& inputs, const Attributes& attributes);

Function Matmul, SparseMatmul, Conv2d, MaxPool, AveragePool;
Function BatchNorm, BatchNormInference, LayerNorm, Standardize;
Function Dropout, Activation, Softmax;
Function Add, Multiply, Broadcast, Fill, Reduce;
Function Concat, Slice, Pad, Transpose, Reshape, Triangle;
Function SoftmaxCrossEntropy, SigmoidCrossEntropy, SquaredError;

}  // namespace oarlock::kernels::reference
