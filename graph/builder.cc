#include "graph/builder.h"

#include <cmath>

#include "graph/op.h"

namespace oarlock::graph {
namespace {

constexpr size_t kMostAxes = 6;
constexpr double kMostElements = 0x1p36;

Status CheckSize(const Shape& shape) {
  double elements = 1;
  for (const int64_t size : shape) elements *= std::abs(static_cast<double>(size));
  if (elements == 0) return BadInput("a tensor of shape {} would be empty", ShapeText(shape));
  if (elements > kMostElements || shape.size() > kMostAxes) {
    return BadInput("a tensor of shape {} is past the limit of {} axes and 2^36 elements",
                    ShapeText(shape), kMostAxes);
  }
  return OkStatus();
}

}  // namespace

Setting::Setting(const std::string& name, const std::vector<int64_t>& integers) {
  attribute_.set_name(name);
  attribute_.mutable_integers()->Assign(integers.begin(), integers.end());
}

Setting::Setting(const std::string& name, double number) {
  attribute_.set_name(name);
  attribute_.set_number(number);
}

Setting::Setting(const std::string& name, const std::string& text) {
  attribute_.set_name(name);
  attribute_.set_text(text);
}

kernels::Attributes AttributesOf(const proto::Op& op) {
  kernels::Attributes attributes;
  for (const proto::Attribute& attribute : op.attributes()) {
    attributes.Set(attribute.name(), {{attribute.integers().begin(), attribute.integers().end()},
                                      attribute.number(),
                                      attribute.text()});
  }
  return attributes;
}

Builder::Builder(proto::Program program) : program_(std::move(program)) {
  for (int i = 0; i < program_.variables_size(); ++i) indices_[program_.variables(i).name()] = i;
}

StatusOr<proto::Variable*> Builder::Declare(const std::string& name, proto::Variable::Kind kind,
                                            const Shape& shape) {
  RETURN_IF_ERROR(CheckSize(shape));
  if (!indices_.emplace(name, program_.variables_size()).second) {
    return BadInput("there is already a variable named '{}'", name);
  }
  proto::Variable* variable = program_.add_variables();
  variable->set_name(name);
  variable->set_kind(kind);
  variable->mutable_shape()->Assign(shape.begin(), shape.end());
  return variable;
}

StatusOr<Names> Builder::ApplyForAll(const std::string& type, const Names& inputs,
                                     const Settings& settings) {
  const OpDefinition& definition = DefinitionOf(type);
  OARLOCK_CHECK(definition.least_inputs <= inputs.size());
  OARLOCK_CHECK(inputs.size() <= definition.most_inputs);
  proto::Op op;
  op.set_type(type);
  op.set_scope(scope_);
  Shapes input_shapes;
  for (const std::string& input : inputs) {
    op.add_inputs(input);
    input_shapes.push_back(shape(input));
  }
  for (const Setting& setting : settings) *op.add_attributes() = setting.attribute();
  const Attributes attributes = AttributesOf(op);
  ASSIGN_OR_RETURN(const Shapes output_shapes, definition.shapes(input_shapes, attributes));
  Names outputs;
  for (const Shape& output_shape : output_shapes) {
    outputs.push_back(FreshName());
    ASSIGN_OR_RETURN(proto::Variable * output,
                     Declare(outputs.back(), proto::Variable::TEMPORARY, output_shape));
    output->set_ragged(attributes.Flag("ragged"));
    op.add_outputs(outputs.back());
  }
  *program_.add_ops() = std::move(op);
  return outputs;
}

StatusOr<std::string> Builder::Apply(const std::string& type, const Names& inputs,
                                     const Settings& settings) {
  ASSIGN_OR_RETURN(Names outputs, ApplyForAll(type, inputs, settings));
  return std::move(outputs.front());
}

std::string Builder::Emit(const std::string& type, const Names& inputs, const Settings& settings) {
  const StatusOr<Names> outputs = ApplyForAll(type, inputs, settings);
  OARLOCK_CHECK(outputs.ok());
  return outputs->front();
}

std::string Builder::Reshape(const std::string& input, const Shape& shape) {
  return this->shape(input) == shape ? input : Emit("reshape", {input}, {{"shape", shape}});
}

const proto::Variable* Builder::Find(const std::string& name) const {
  const auto found = indices_.find(name);
  return found == indices_.end() ? nullptr : &program_.variables(found->second);
}

Shape Builder::shape(const std::string& name) const {
  const proto::Variable* variable = Find(name);
  OARLOCK_CHECK(variable != nullptr);
  return ShapeOf(*variable);
}

std::string Builder::FreshName() {
  while (true) {
    std::string name = fmt::format("{}:{}", scope_, ++scope_sizes_[scope_]);
    if (!indices_.contains(name)) return name;
  }
}

}  // namespace oarlock::graph
