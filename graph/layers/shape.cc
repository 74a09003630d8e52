// Layers that move elements without changing them.
#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "graph/layer.h"

namespace oarlock::graph {
namespace {

StatusOr<int64_t> AxisOption(LayerContext& layer) {
  ASSIGN_OR_RETURN(const int64_t axis, layer.options.Integer("axis", 1, INT32_MIN));
  return layer.Axis(axis);
}

StatusOr<Value> Concat(LayerContext& layer) {
  ASSIGN_OR_RETURN(const int64_t axis, AxisOption(layer));
  // Beside a [batch, n], embeddings can only be meant flat.
  const auto axes = [&](const Value& input) { return UserShape(layer.builder, input).size(); };
  if (const auto [least, most] = std::ranges::minmax(layer.inputs, {}, axes);
      axes(least) == 2 && axes(most) == 3 && !layer.options.Has("axis")) {
    for (Value& input : layer.inputs) input = {Flattened(layer.builder, input)};
  }
  const auto join = [&](bool channels_last) {
    Names operands;
    for (const Value& input : layer.inputs) {
      operands.push_back(InLayout(layer.builder, input, channels_last));
    }
    return layer.Apply("concat", operands,
                       {{"axis", StoredAxis(axis, layer.shape().size(), channels_last)}},
                       channels_last);
  };
  StatusOr<Value> joined = join(layer.inputs[0].channels_last);
  if (joined.ok()) return joined;
  // An error must give the shapes as the user knows them.
  return BadInput("{}; to join them end to end, 'flatten' each first",
                  MessageOf(join(false).status()));
}

StatusOr<Value> Slice(LayerContext& layer) {
  ASSIGN_OR_RETURN(const int64_t axis, AxisOption(layer));
  const int64_t size = layer.shape()[axis];
  ASSIGN_OR_RETURN(int64_t start, layer.options.Integer("start", 0, -size));
  ASSIGN_OR_RETURN(int64_t stop, layer.options.Integer("stop", size, -size));
  if (start < 0) start += size;
  if (stop < 0) stop += size;
  if (start >= stop || stop > size) {
    return BadInput("axis {} of {} has no slice from {} up to {}", axis, ShapeText(layer.shape()),
                    start, stop);
  }
  const Value& input = layer.inputs[0];
  Shape shape = layer.builder.shape(input.variable);
  const int64_t stored = StoredAxis(axis, shape.size(), input.channels_last);
  shape[stored] = stop - start;
  return layer.Apply("slice", {input.variable},
                     {{"axis", stored}, {"start", start}, {"shape", shape}}, input.channels_last);
}

StatusOr<Value> ReshapeTo(LayerContext& layer, Shape example) {
  const int64_t elements = ElementCount(layer.shape(), 1);
  int64_t left = elements;
  for (const int64_t size : example) {
    if (size != -1) left = size > 0 && left % size == 0 ? left / size : 0;
  }
  const int64_t open = std::ranges::count(example, -1);
  if (left == 0 || open > 1 || (open == 0 && left != 1)) {
    return BadInput("cannot reshape {} to [{}]: an example has {} elements",
                    ShapeText(layer.shape()), fmt::join(example, ", "), elements);
  }
  std::ranges::replace(example, -1, left);
  example.insert(example.begin(), -1);
  return layer.Apply("reshape", {UserLayout(layer.builder, layer.inputs[0])}, {{"shape", example}});
}

StatusOr<Value> Reshape(LayerContext& layer) {
  ASSIGN_OR_RETURN(Shape example, layer.options.Integers("shape", std::nullopt, -1));
  return ReshapeTo(layer, std::move(example));
}

StatusOr<Value> Flatten(LayerContext& layer) { return ReshapeTo(layer, {-1}); }

StatusOr<Value> Transpose(LayerContext& layer) {
  ASSIGN_OR_RETURN(const Shape axes, layer.options.Integers("axes", Shape{-2, -1}, INT32_MIN));
  if (axes.size() != 2) return BadInput("'axes' must be the two axes to swap");
  ASSIGN_OR_RETURN(const int64_t first, layer.Axis(axes[0]));
  ASSIGN_OR_RETURN(const int64_t second, layer.Axis(axes[1]));
  Shape permutation(layer.shape().size());
  std::iota(permutation.begin(), permutation.end(), 0);
  std::swap(permutation[first], permutation[second]);
  return layer.Apply("transpose", {UserLayout(layer.builder, layer.inputs[0])},
                     {{"permutation", permutation}});
}

}  // namespace

std::vector<LayerDefinition> ShapeLayers() {
  return {
      {"concat", {"axis"}, Concat, 2, kAnyNumber},
      {"slice", {"axis", "start", "stop"}, Slice},
      {"reshape", {"shape"}, Reshape},
      {"flatten", {}, Flatten},
      {"transpose", {"axes"}, Transpose},
  };
}

}  // namespace oarlock::graph
