// Layers in which a recommendation model's features meet.
#include <cmath>

#include "graph/layer.h"

namespace oarlock::graph {
namespace {

constexpr int64_t kDeepestCross = 1000;

// An input as [batch, fields, dim], where [batch, dim] is one field.
StatusOr<std::string> AsFields(LayerContext& layer, size_t input) {
  const Shape shape = layer.shape(input);
  if (shape.size() > 3) {
    return BadInput("takes [batch, fields, dim] or [batch, dim], not {}", ShapeText(shape));
  }
  if (shape.back() != layer.shape().back()) {
    return BadInput("needs one size of last axis, but has {} and {}; a 'linear' can match them",
                    ShapeText(layer.shape()), ShapeText(shape));
  }
  return layer.builder.Reshape(UserLayout(layer.builder, layer.inputs[input]),
                               {-1, shape.size() == 3 ? shape[1] : 1, shape.back()});
}

// The fields of every input in turn, of which there must be a pair.
StatusOr<std::string> AllFields(LayerContext& layer) {
  Names parts;
  for (size_t input = 0; input < layer.inputs.size(); ++input) {
    ASSIGN_OR_RETURN(parts.emplace_back(), AsFields(layer, input));
  }
  if (parts.size() > 1) return layer.builder.Apply("concat", parts, {{"axis", 1}});
  if (layer.builder.shape(parts[0])[1] > 1) return parts[0];
  return BadInput("needs two fields or more, as [batch, fields, dim], but its input is {}",
                  ShapeText(layer.shape()));
}

std::string Scaled(Builder& builder, const std::string& x, double factor) {
  return builder.Emit("broadcast", {x}, {{"shape", builder.shape(x)}, {"scale", factor}});
}

// The sum of every pair's dot product is half of |the fields' sum|^2 - the sum of |each field|^2.
StatusOr<Value> FactorizationMachine(LayerContext& layer) {
  Builder& builder = layer.builder;
  ASSIGN_OR_RETURN(const std::string fields, AllFields(layer));
  const auto sum = [&](const std::string& x, int axis) {
    return builder.Emit("reduce", {x}, {{"function", "sum"}, {"begin", axis}, {"end", axis + 1}});
  };
  const auto square = [&](const std::string& x) { return builder.Emit("multiply", {x, x}); };
  const std::string squares = Scaled(builder, sum(square(fields), 1), -1);
  const std::string twice = sum(builder.Emit("add", {square(sum(fields, 1)), squares}), 2);
  return Value{builder.Reshape(Scaled(builder, twice, 0.5), {-1, 1})};
}

StatusOr<Value> DotInteraction(LayerContext& layer) {
  ASSIGN_OR_RETURN(const std::string fields, AllFields(layer));
  ASSIGN_OR_RETURN(const Value products,
                   layer.Apply("matmul", {fields, fields}, {{"transpose_b", true}}));
  return layer.Apply("triangle", {products.variable});
}

// A linear layer with PyTorch's initial values, whose parameters' roles start with `prefix`.
StatusOr<std::string> Project(LayerContext& layer, const std::string& x, const std::string& prefix,
                              int64_t units, bool biased) {
  const int64_t width = layer.builder.shape(x)[1];
  const auto parameter = [&](const char* role, const Shape& shape) {
    return layer.Parameter(prefix + role, shape, proto::Initializer::UNIFORM, 1 / std::sqrt(width));
  };
  Names operands = {x};
  ASSIGN_OR_RETURN(operands.emplace_back(), parameter(".weight", {units, width}));
  if (biased) {
    ASSIGN_OR_RETURN(operands.emplace_back(), parameter(".bias", {units}));
  }
  return layer.builder.Apply("matmul", operands, {{"transpose_b", true}});
}

// DCN v2 (Wang and others, 2021): x becomes first * (W x + b) + x, `depth` times.
StatusOr<Value> Cross(LayerContext& layer) {
  ASSIGN_OR_RETURN(const int64_t depth, layer.options.Integer("depth", 1, 1));
  ASSIGN_OR_RETURN(const int64_t rank, layer.options.Integer("rank", 0, 1));
  if (depth > kDeepestCross) return BadInput("'depth' is past the limit of {}", kDeepestCross);
  Builder& builder = layer.builder;
  const std::string first = Flattened(builder, layer.inputs[0]);
  std::string x = first;
  for (int64_t level = 0; level < depth; ++level) {
    const std::string prefix = std::to_string(level);
    ASSIGN_OR_RETURN(const std::string narrow,
                     rank == 0 ? x : Project(layer, x, prefix + ".down", rank, false));
    ASSIGN_OR_RETURN(const std::string mixed,
                     Project(layer, narrow, prefix, builder.shape(first)[1], true));
    x = builder.Emit("add", {builder.Emit("multiply", {first, mixed}), x});
  }
  return Value{x};
}

StatusOr<Value> Attention(LayerContext& layer) {
  // It outweighs any score, yet is finite, so that an empty sequence's softmax is too.
  constexpr double kPenalty = 1e30;
  Builder& builder = layer.builder;
  if (layer.inputs[1].mask.empty()) {
    return BadInput(
        "takes [query, sequence], but its second input, {}, does not come from an "
        "embedding with a 'length'",
        ShapeText(layer.shape(1)));
  }
  ASSIGN_OR_RETURN(const std::string queries, AsFields(layer, 0));
  ASSIGN_OR_RETURN(const std::string sequence, AsFields(layer, 1));
  const Shape shape = builder.shape(sequence);
  const std::string mask = builder.Reshape(layer.inputs[1].mask, {-1, 1, shape[1]});
  const std::string minus_one =
      builder.Emit("fill", {}, {{"shape", Shape{1, 1, 1}}, {"value", -1.0}});
  const std::string penalties = Scaled(builder, builder.Emit("add", {mask, minus_one}), kPenalty);

  ASSIGN_OR_RETURN(
      const std::string scores,
      builder.Apply("matmul", {Scaled(builder, queries, 1 / std::sqrt(shape[2])), sequence},
                    {{"transpose_b", true}}));
  const std::string weights = builder.Emit(
      "multiply", {builder.Emit("softmax", {builder.Emit("add", {scores, penalties})}), mask});
  return Value{
      .variable = builder.Reshape(builder.Emit("matmul", {weights, sequence}), layer.shape()),
      .mask = layer.inputs[0].mask};
}

}  // namespace

std::vector<LayerDefinition> InteractionLayers() {
  return {
      {"fm", {}, FactorizationMachine, 1, kAnyNumber},
      {"dot_interaction", {}, DotInteraction, 1, kAnyNumber},
      {"cross", {"depth", "rank"}, Cross},
      {"attention", {}, Attention, 2, 2},
  };
}

}  // namespace oarlock::graph
