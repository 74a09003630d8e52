// Layers with parameters.
#include "graph/layer.h"

namespace oarlock::graph {
namespace {

// The first input as a matrix whose rows are its last `axes` axes.
std::string AsMatrix(LayerContext& layer, size_t axes) {
  const Shape shape = layer.shape();
  const size_t split = shape.size() - axes;
  return layer.builder.Reshape(UserLayout(layer.builder, layer.inputs[0]),
                               {ElementCount(shape, 0, split), ElementCount(shape, split)});
}

StatusOr<Value> Linear(LayerContext& layer) {
  ASSIGN_OR_RETURN(const int64_t units, layer.options.Integer("units", std::nullopt, 1));
  Shape shape = layer.shape();
  ASSIGN_OR_RETURN(Names operands, layer.WeightAndBias({units, shape.back()}));
  operands.insert(operands.begin(), AsMatrix(layer, 1));
  ASSIGN_OR_RETURN(const Value product, layer.Apply("matmul", operands, {{"transpose_b", true}}));
  shape.back() = units;
  return Value{layer.builder.Reshape(product.variable, shape)};
}

StatusOr<Value> Bias(LayerContext& layer) {
  ASSIGN_OR_RETURN(const double init, layer.options.Number("init", 0, -1e30, 1e30));
  Shape shape(layer.shape().size(), 1);
  shape.back() = layer.shape().back();
  ASSIGN_OR_RETURN(const std::string bias,
                   layer.Parameter("bias", {shape.back()}, proto::Initializer::CONSTANT, init));
  return layer.Apply(
      "add", {UserLayout(layer.builder, layer.inputs[0]), layer.builder.Reshape(bias, shape)});
}

StatusOr<Value> Convolution(LayerContext& layer) {
  RETURN_IF_ERROR(layer.RequireAxes(4, 4, "images, [batch, channels, height, width]"));
  Options& options = layer.options;
  ASSIGN_OR_RETURN(const int64_t filters, options.Integer("filters", std::nullopt, 1));
  ASSIGN_OR_RETURN(const int64_t groups, options.Integer("groups", 1, 1));
  ASSIGN_OR_RETURN(const Shape kernel, options.Pair("kernel", std::nullopt, 1));
  ASSIGN_OR_RETURN(const Shape stride, options.Pair("stride", Shape{1}, 1));
  ASSIGN_OR_RETURN(const Shape dilation, options.Pair("dilation", Shape{1}, 1));
  Shape padding = {(kernel[0] - 1) * dilation[0], (kernel[1] - 1) * dilation[1]};
  if (options.Is("padding", "same")) {
    for (int64_t& size : padding) {
      if (size % 2 != 0) return BadInput("'padding: same' needs a kernel of odd size");
      size /= 2;
    }
  } else {
    ASSIGN_OR_RETURN(padding, options.Pair("padding", Shape{0}, 0));
  }
  const int64_t channels = layer.shape()[1];
  if (channels % groups != 0 || filters % groups != 0) {
    return BadInput("{} groups must divide both the {} filters and the channels of {}", groups,
                    filters, ShapeText(layer.shape()));
  }
  ASSIGN_OR_RETURN(Names operands,
                   layer.WeightAndBias({filters, channels / groups, kernel[0], kernel[1]}));
  operands.insert(operands.begin(), InLayout(layer.builder, layer.inputs[0], true));
  return layer.Apply(
      "conv2d", operands,
      {{"stride", stride}, {"padding", padding}, {"dilation", dilation}, {"groups", groups}}, true);
}

StatusOr<Names> ScaleAndShift(LayerContext& layer, const Shape& shape) {
  ASSIGN_OR_RETURN(std::string scale,
                   layer.Parameter("weight", shape, proto::Initializer::CONSTANT, 1));
  ASSIGN_OR_RETURN(std::string shift,
                   layer.Parameter("bias", shape, proto::Initializer::CONSTANT, 0));
  return Names{std::move(scale), std::move(shift)};
}

StatusOr<Value> BatchNorm(LayerContext& layer) {
  ASSIGN_OR_RETURN(const double epsilon, layer.options.Number("eps", 1e-5, 1e-20, 1));
  ASSIGN_OR_RETURN(const double momentum, layer.options.Number("momentum", 0.1, 0, 1));
  const Shape channels = {layer.shape()[1]};
  const bool channels_last = layer.shape().size() > 2;
  ASSIGN_OR_RETURN(Names operands, ScaleAndShift(layer, channels));
  operands.insert(operands.begin(), InLayout(layer.builder, layer.inputs[0], channels_last));

  // Even a layer that shares its parameters has statistics of its own: its inputs differ.
  const Names statistics = {layer.path + ".running_mean", layer.path + ".running_var"};
  for (const auto moment : {proto::Tracking::MEAN, proto::Tracking::VARIANCE}) {
    ASSIGN_OR_RETURN(
        proto::Variable * variable,
        layer.builder.Declare(statistics[moment], proto::Variable::STATISTIC, channels));
    variable->mutable_initializer()->set_value(moment == proto::Tracking::MEAN ? 0 : 1);
    variable->mutable_tracking()->set_moment(moment);
    variable->mutable_tracking()->set_momentum(momentum);
  }
  if (layer.mode == Mode::kInference) {
    operands.insert(operands.end(), statistics.begin(), statistics.end());
    return layer.Apply("batch_norm_inference", operands, {{"epsilon", epsilon}}, channels_last);
  }
  ASSIGN_OR_RETURN(const Names outputs,
                   layer.builder.ApplyForAll("batch_norm", operands, {{"epsilon", epsilon}}));
  for (const std::string& statistic : statistics) layer.moments.emplace_back(statistic, outputs[1]);
  return Value{outputs[0], channels_last};
}

StatusOr<Value> LayerNorm(LayerContext& layer) {
  ASSIGN_OR_RETURN(const double epsilon, layer.options.Number("eps", 1e-5, 1e-20, 1));
  ASSIGN_OR_RETURN(const int64_t axes, layer.options.Integer("axes", 1, 1));
  const int64_t first = layer.Axis(-axes).value_or(0);
  const Shape shape = layer.shape();
  if (first == 0) return BadInput("{} has no {} axes besides the batch", ShapeText(shape), axes);
  ASSIGN_OR_RETURN(Names operands, ScaleAndShift(layer, {shape.begin() + first, shape.end()}));
  for (std::string& name : operands)
    name = layer.builder.Reshape(name, {ElementCount(shape, first)});
  operands.insert(operands.begin(), AsMatrix(layer, axes));
  ASSIGN_OR_RETURN(const Value output, layer.Apply("layer_norm", operands, {{"epsilon", epsilon}}));
  return Value{layer.builder.Reshape(output.variable, shape)};
}

}  // namespace

std::vector<LayerDefinition> WeightedLayers() {
  return {
      {"linear", {"units", "bias", "init"}, Linear},
      {"bias", {"init"}, Bias},
      {"conv2d",
       {"filters", "kernel", "stride", "padding", "dilation", "groups", "bias", "init"},
       Convolution},
      {"batch_norm", {"eps", "momentum"}, BatchNorm},
      {"layer_norm", {"eps", "axes"}, LayerNorm},
  };
}

}  // namespace oarlock::graph
