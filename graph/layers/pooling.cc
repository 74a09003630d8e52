#include "graph/layer.h"

namespace oarlock::graph {
namespace {

StatusOr<Value> Pool(LayerContext& layer) {
  RETURN_IF_ERROR(layer.RequireAxes(4, 4, "images, [batch, channels, height, width]"));
  ASSIGN_OR_RETURN(const Shape window, layer.options.Pair("kernel", std::nullopt, 1));
  ASSIGN_OR_RETURN(const Shape stride, layer.options.Pair("stride", window, 1));
  ASSIGN_OR_RETURN(const Shape padding, layer.options.Pair("padding", Shape{0}, 0));
  return layer.Apply(layer.op == "max_pool" ? "max_pool" : "average_pool",
                     {InLayout(layer.builder, layer.inputs[0], true)},
                     {{"window", window}, {"stride", stride}, {"padding", padding}}, true);
}

StatusOr<Value> GlobalPool(LayerContext& layer) {
  RETURN_IF_ERROR(layer.RequireAxes(3, kAnyNumber, "[batch, channels, positions...]"));
  const Shape shape = layer.shape();
  const int64_t positions = ElementCount(shape, 2);
  Builder& builder = layer.builder;
  const std::string column =
      builder.Reshape(InLayout(builder, layer.inputs[0], true), {shape[0], positions, 1, shape[1]});
  const Shape window = {positions, 1};
  const std::string pooled =
      layer.op == "global_max_pool"
          ? builder.Emit("max_pool", {column},
                         {{"window", window}, {"stride", window}, {"padding", Shape{0, 0}}})
          : builder.Emit("reduce", {column}, {{"function", "mean"}, {"begin", 1}, {"end", 3}});
  return Value{builder.Reshape(pooled, {shape[0], shape[1]})};
}

}  // namespace

std::vector<LayerDefinition> PoolingLayers() {
  return {
      {"max_pool", {"kernel", "stride", "padding"}, Pool},
      {"avg_pool", {"kernel", "stride", "padding"}, Pool},
      {"global_max_pool", {}, GlobalPool},
      {"global_avg_pool", {}, GlobalPool},
  };
}

}  // namespace oarlock::graph
