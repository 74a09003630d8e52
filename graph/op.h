// What defines an op: its shape rule and its gradient. docs/ops.md says what each computes.
#pragma once

#include <string>
#include <vector>

#include "base/shape.h"
#include "base/status.h"
#include "graph/builder.h"
#include "kernels/attributes.h"

namespace oarlock::graph {

using kernels::Attributes;
using Shapes = std::vector<Shape>;

// A forward op, as its gradient rule sees it. Only an op's first output carries a gradient.
struct Backward {
  Builder& builder;
  std::string type;
  Names inputs;
  Names outputs;
  Settings settings;
  Attributes attributes;
  // The gradient of the first output.
  std::string dy;

  Shape input_shape(size_t index) const { return builder.shape(inputs[index]); }
  // The forward op's settings and one more.
  Settings SettingsWith(Setting extra) const;
  // dy, taken back through a fused ReLU if the op has one.
  std::string BeforeRelu() const;
  // Sums a gradient over the axes that `shape`, of the same rank, was broadcast along.
  std::string SumTo(std::string gradient, const Shape& shape) const;
};

struct OpDefinition {
  std::string type;
  size_t least_inputs;
  size_t most_inputs;
  StatusOr<Shapes> (*shapes)(const Shapes& inputs, const Attributes& attributes);
  // Emits ordinary ops for the gradient of each input in turn; an empty or missing name is none.
  // Those that nobody needs are pruned. Null for an op that is not differentiated.
  Names (*gradient)(const Backward& op) = nullptr;
};

const std::vector<OpDefinition>& AllOps();
const OpDefinition& DefinitionOf(const std::string& type);

// Shape rules that many ops share.
StatusOr<Shapes> ShapeOfFirstInput(const Shapes& inputs, const Attributes& attributes);
StatusOr<Shapes> ShapeFromAttribute(const Shapes& inputs, const Attributes& attributes);

// The families, one to a file in ops/.
std::vector<OpDefinition> ElementwiseOps();
std::vector<OpDefinition> LossOps();
std::vector<OpDefinition> MatrixOps();
std::vector<OpDefinition> NormalizationOps();
std::vector<OpDefinition> ShapeOps();
std::vector<OpDefinition> WindowOps();

}  // namespace oarlock::graph
