#include "graph/layer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "data/dataset.h"
#include "kernels/optimizer.h"

namespace oarlock::graph {

Shape UserShape(const Builder& builder, const Value& value) {
  if (value.ids != nullptr) return {-1, ElementCount(value.ids->shape)};
  Shape shape = builder.shape(value.variable);
  if (value.channels_last) std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  return shape;
}

std::string InLayout(Builder& builder, const Value& value, bool channels_last) {
  Shape shape = builder.shape(value.variable);
  if (value.channels_last == channels_last || shape.size() < 3) return value.variable;
  const int64_t channels = UserShape(builder, value)[1];
  Shape permutation(shape.size());
  std::iota(permutation.begin(), permutation.end(), 0);
  for (Shape* axes : {&permutation, &shape}) {
    std::rotate(axes->begin() + 1, channels_last ? axes->begin() + 2 : axes->end() - 1,
                axes->end());
  }
  // With one channel, or one position, the two layouts are the same bytes.
  if (channels == 1 || channels == ElementCount(shape, 1)) {
    return builder.Reshape(value.variable, shape);
  }
  return builder.Emit("transpose", {value.variable}, {{"permutation", permutation}});
}

std::string Flattened(Builder& builder, const Value& value) {
  return builder.Reshape(UserLayout(builder, value),
                         {-1, ElementCount(builder.shape(value.variable), 1)});
}

Status RequireNumbers(const Value& value) {
  if (value.ids == nullptr) return OkStatus();
  return BadInput("'{}', which holds ids; put an 'embedding' layer between them", value.ids->name);
}

int64_t StoredAxis(int64_t axis, size_t rank, bool channels_last) {
  if (!channels_last) return axis;
  return axis == 1 ? static_cast<int64_t>(rank) - 1 : axis - 1;
}

Shape LayerContext::shape(size_t input) const { return UserShape(builder, inputs[input]); }

Status LayerContext::RequireAxes(size_t least, size_t most, const char* form) const {
  if (least <= shape().size() && shape().size() <= most) return OkStatus();
  return BadInput("takes {}, but its input is {}", form, ShapeText(shape()));
}

StatusOr<int64_t> LayerContext::Axis(int64_t axis) const {
  const int64_t rank = std::ssize(shape());
  if (const int64_t from_start = axis < 0 ? axis + rank : axis;
      0 < from_start && from_start < rank) {
    return from_start;
  }
  return BadInput("cannot use axis {} of {}: axis 0 is the batch, and the last is {}", axis,
                  ShapeText(shape()), rank - 1);
}

StatusOr<std::string> LayerContext::Parameter(const std::string& role, const Shape& shape,
                                              proto::Initializer::Type type, double value) {
  std::string name = ownership.owner + "." + role;
  if (ownership.shared) {
    const proto::Variable* existing = builder.Find(name);
    if (existing == nullptr || existing->kind() != proto::Variable::PARAMETER) {
      return BadInput("shares '{}', which does not exist", name);
    }
    if (ShapeOf(*existing) != shape) {
      return BadInput("shares '{}', which is {}, but needs {}", name, ShapeText(ShapeOf(*existing)),
                      ShapeText(shape));
    }
    return name;
  }
  RETURN_IF_ERROR(Declare(name, proto::Variable::PARAMETER, shape, type, value).status());
  return name;
}

StatusOr<proto::Variable*> LayerContext::Declare(const std::string& name,
                                                 proto::Variable::Kind kind, const Shape& shape,
                                                 proto::Initializer::Type type, double value) {
  ASSIGN_OR_RETURN(proto::Variable * variable, builder.Declare(name, kind, shape));
  variable->mutable_initializer()->set_type(type);
  variable->mutable_initializer()->set_value(value);
  if (ownership.optimizer != nullptr) {
    *variable->mutable_optimizer() = *ownership.optimizer;
    for (proto::Slot& slot :
         kernels::SlotsOf(*ownership.optimizer, /*for_table=*/kind == proto::Variable::TABLE)) {
      *variable->add_slots() = std::move(slot);
    }
  }
  return variable;
}

StatusOr<Names> LayerContext::WeightAndBias(const Shape& shape) {
  ASSIGN_OR_RETURN(const bool bias, options.Flag("bias", true));
  ASSIGN_OR_RETURN(const std::string init,
                   options.Text("init", "default",
                                {"default", "kaiming_normal", "xavier_uniform", "zeros", "ones"}));
  const double field = std::accumulate(shape.begin() + 2, shape.end(), 1.0, std::multiplies());
  const double fan_in = field * shape[1];
  const double fan_out = field * shape[0];
  const double bound = 1 / std::sqrt(fan_in);
  using Initializer = proto::Initializer;
  const auto [type, value] = [&]() -> std::pair<Initializer::Type, double> {
    if (init == "default") return {Initializer::UNIFORM, bound};
    if (init == "kaiming_normal") return {Initializer::NORMAL, std::sqrt(2 / fan_in)};
    if (init == "xavier_uniform") return {Initializer::UNIFORM, std::sqrt(6 / (fan_in + fan_out))};
    return {Initializer::CONSTANT, init == "ones" ? 1 : 0};
  }();
  Names names;
  ASSIGN_OR_RETURN(names.emplace_back(), Parameter("weight", shape, type, value));
  if (bias) {
    ASSIGN_OR_RETURN(names.emplace_back(),
                     init == "default" ? Parameter("bias", {shape[0]}, Initializer::UNIFORM, bound)
                                       : Parameter("bias", {shape[0]}, Initializer::CONSTANT, 0));
  }
  return names;
}

StatusOr<Value> LayerContext::Apply(const std::string& type, const Names& operands,
                                    const Settings& settings, bool channels_last) {
  ASSIGN_OR_RETURN(std::string output, builder.Apply(type, operands, settings));
  return Value{std::move(output), channels_last};
}

}  // namespace oarlock::graph
