// Layers that compute, and have no parameters.
#include <algorithm>
#include <bit>
#include <numeric>

#include "base/random.h"
#include "graph/layer.h"

namespace oarlock::graph {
namespace {

constexpr double kLargestFactor = 1e30;

StatusOr<Value> Softmax(LayerContext& layer, const Value& input, int64_t axis) {
  const size_t rank = layer.builder.shape(input.variable).size();
  const int64_t stored = StoredAxis(axis, rank, input.channels_last);
  Shape swap(rank);
  std::iota(swap.begin(), swap.end(), 0);
  std::swap(swap[stored], swap.back());
  const auto swapped = [&](const std::string& name) {
    if (std::ranges::is_sorted(swap)) return name;
    return layer.builder.Emit("transpose", {name}, {{"permutation", swap}});
  };
  return Value{swapped(layer.builder.Emit("softmax", {swapped(input.variable)})),
               input.channels_last};
}

StatusOr<Value> SoftmaxLayer(LayerContext& layer) {
  ASSIGN_OR_RETURN(int64_t axis, layer.options.Integer("axis", -1, INT32_MIN));
  ASSIGN_OR_RETURN(axis, layer.Axis(axis));
  return Softmax(layer, layer.inputs[0], axis);
}

StatusOr<Value> ActivationLayer(LayerContext& layer) {
  return Activate(layer, layer.inputs[0], layer.op);
}

StatusOr<Value> Dropout(LayerContext& layer) {
  ASSIGN_OR_RETURN(const double rate, layer.options.Number("rate", 0.5, 0, 0.999));
  const Value& input = layer.inputs[0];
  if (layer.mode == Mode::kInference || rate == 0) return input;
  const auto key = std::bit_cast<int64_t>(StreamKey(layer.seed, "dropout/" + layer.path));
  return layer.Apply("dropout", {input.variable}, {{"rate", rate}, {"key", key}},
                     input.channels_last);
}

StatusOr<Value> AddOrMultiply(LayerContext& layer) {
  return Combine(layer, layer.op, layer.inputs);
}

StatusOr<Value> Scale(LayerContext& layer) {
  ASSIGN_OR_RETURN(const double factor,
                   layer.options.Number("factor", std::nullopt, -kLargestFactor, kLargestFactor));
  const Value& input = layer.inputs[0];
  return layer.Apply("broadcast", {input.variable},
                     {{"shape", layer.builder.shape(input.variable)}, {"scale", factor}},
                     input.channels_last);
}

StatusOr<Value> Reduce(LayerContext& layer) {
  Shape shape = layer.shape();
  Shape every_axis(shape.size() - 1);
  std::iota(every_axis.begin(), every_axis.end(), 1);
  ASSIGN_OR_RETURN(Shape axes, layer.options.Integers("axis", every_axis, INT32_MIN));
  ASSIGN_OR_RETURN(const bool keep, layer.options.Flag("keepdim", false));
  for (int64_t& axis : axes) {
    ASSIGN_OR_RETURN(axis, layer.Axis(axis));
  }
  std::ranges::sort(axes);
  if (std::ranges::adjacent_find(axes) != axes.end()) return BadInput("names an axis twice");

  std::string result = UserLayout(layer.builder, layer.inputs[0]);
  while (!axes.empty()) {  // One op for each run of neighbouring axes, the last run first.
    const int64_t end = axes.back() + 1;
    int64_t begin = end;
    for (; !axes.empty() && axes.back() == begin - 1; --begin) axes.pop_back();
    result = layer.builder.Emit("reduce", {result},
                                {{"function", layer.op}, {"begin", begin}, {"end", end}});
    shape.erase(shape.begin() + begin, shape.begin() + end);
  }
  if (shape.size() == 1) shape.push_back(1);
  return Value{keep ? result : layer.builder.Reshape(result, shape)};
}

StatusOr<Value> Matmul(LayerContext& layer) {
  ASSIGN_OR_RETURN(const bool flip_a, layer.options.Flag("transpose_a", false));
  ASSIGN_OR_RETURN(const bool flip_b, layer.options.Flag("transpose_b", false));
  Shape a = layer.shape(0);
  const Shape b = layer.shape(1);
  if (a.size() < 3 || !std::equal(a.begin(), a.end() - 2, b.begin(), b.end() - 2)) {
    return BadInput("multiplies [batch, ..., m, k] by [batch, ..., k, n], not {} by {}",
                    ShapeText(a), ShapeText(b));
  }
  const size_t rows = a.size() - 2;
  Names operands;
  for (size_t input = 0; input < 2; ++input) {
    const Shape shape = layer.shape(input);
    operands.push_back(
        layer.builder.Reshape(UserLayout(layer.builder, layer.inputs[input]),
                              {ElementCount(shape, 0, rows), shape[rows], shape.back()}));
  }
  ASSIGN_OR_RETURN(
      const Value product,
      layer.Apply("matmul", operands, {{"transpose_a", flip_a}, {"transpose_b", flip_b}}));
  const Shape matrices = layer.builder.shape(product.variable);
  std::copy(matrices.begin() + 1, matrices.end(), a.begin() + rows);
  return Value{layer.builder.Reshape(product.variable, a)};
}

}  // namespace

const std::vector<std::string>& ActivationNames() {
  static const auto* const names = new std::vector<std::string>{
      "relu", "leaky_relu", "elu", "gelu", "silu", "sigmoid", "tanh", "softplus", "softmax"};
  return *names;
}

StatusOr<Value> Activate(LayerContext& layer, const Value& input, const std::string& function) {
  if (function == "softmax") {
    return Softmax(layer, input, std::ssize(layer.builder.shape(input.variable)) - 1);
  }
  ASSIGN_OR_RETURN(const double alpha, layer.options.Number("alpha", function == "elu" ? 1 : 0.01,
                                                            -kLargestFactor, kLargestFactor));
  return layer.Apply("activation", {input.variable}, {{"function", function}, {"alpha", alpha}},
                     input.channels_last);
}

StatusOr<Value> Combine(LayerContext& layer, const std::string& type, std::vector<Value> values) {
  const auto shape = [&](const Value& value) { return UserShape(layer.builder, value); };
  if (std::ranges::any_of(values, [&](const Value& value) { return shape(value).size() == 2; })) {
    for (Value& value : values) {
      if (shape(value).size() == 3 && shape(value)[1] == 1)
        value = {Flattened(layer.builder, value)};
    }
  }
  Value result = values[0];
  for (size_t i = 1; i < values.size(); ++i) {
    const bool channels_last = result.channels_last || values[i].channels_last;
    StatusOr<Value> next = layer.Apply(type,
                                       {InLayout(layer.builder, result, channels_last),
                                        InLayout(layer.builder, values[i], channels_last)},
                                       {}, channels_last);
    if (!next.ok()) {
      return BadInput("cannot {} {} and {}{}", type, ShapeText(shape(result)),
                      ShapeText(shape(values[i])),
                      shape(result).size() == shape(values[i]).size()
                          ? ""
                          : "; a 'sum' or a 'flatten' can give them the same number of axes");
    }
    result = *std::move(next);
  }
  return result;
}

std::vector<LayerDefinition> ArithmeticLayers() {
  std::vector<LayerDefinition> layers = {
      {"softmax", {"axis"}, SoftmaxLayer},
      {"dropout", {"rate"}, Dropout},
      {"add", {}, AddOrMultiply, 2, kAnyNumber},
      {"multiply", {}, AddOrMultiply, 2, kAnyNumber},
      {"scale", {"factor"}, Scale},
      {"sum", {"axis", "keepdim"}, Reduce},
      {"mean", {"axis", "keepdim"}, Reduce},
      {"max", {"axis", "keepdim"}, Reduce},
      {"matmul", {"transpose_a", "transpose_b"}, Matmul, 2, 2},
  };
  for (const std::string& name : ActivationNames()) {
    if (name == "softmax") continue;
    const bool has_alpha = name == "leaky_relu" || name == "elu";
    layers.push_back({name, has_alpha ? Names{"alpha"} : Names{}, ActivationLayer});
  }
  return layers;
}

}  // namespace oarlock::graph
