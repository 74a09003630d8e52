#include "tests/kernels/op_program.h"

#include <algorithm>
#include <bit>

#include "graph/autodiff.h"
#include "graph/executor.h"
#include "graph/op.h"
#include "graph/passes.h"
#include "tests/support/status.h"

namespace oarlock::kernels {

using oarlock::testing::Unwrap;

OpProgram::OpProgram(const std::string& op, const Case& test_case) {
  graph::Builder builder;
  const auto declare = [&](const Shape& shape) {
    inputs_.push_back(fmt::format("input{}", inputs_.size()));
    Unwrap(builder.Declare(inputs_.back(), proto::Variable::INPUT, shape));
  };
  for (const Input& input : test_case.inputs) declare(input.shape);
  outputs_ = Unwrap(builder.ApplyForAll(op, inputs_, test_case.settings));
  attributes_ = graph::AttributesOf(builder.program().ops(0));
  for (const std::string& output : outputs_) output_shapes_.push_back(builder.shape(output));

  gradients_.resize(inputs_.size());
  const graph::Names variables = inputs_;
  declare(output_shapes_[0]);
  if (graph::DefinitionOf(op).gradient != nullptr) {
    gradients_ = graph::Differentiate(builder, outputs_[0], inputs_.back(), variables);
    for (size_t i = 0; i < variables.size(); ++i) {
      EXPECT_EQ(gradients_[i].empty(), test_case.inputs[i].kind != Input::Kind::kVariable) << i;
    }
  }
  fetches_ = outputs_;
  fetches_.insert(fetches_.end(), gradients_.begin(), gradients_.end());
  std::erase(fetches_, "");
  program_ = graph::Prune(builder.program(), fetches_);
}

OpProgram::Results OpProgram::Run(Device& device, std::vector<Values> inputs,
                                  const Values& dy) const {
  graph::Executor executor(device, program_, fetches_);
  inputs.push_back(dy);
  std::vector<Memory> memories;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!executor.Uses(inputs_[i])) continue;
    const size_t bytes = inputs[i].size() * sizeof(float);
    float* address = Floats(memories.emplace_back(Unwrap(device.Allocate(bytes))));
    EXPECT_OK(device.CopyFromHost(inputs[i].data(), bytes, address));
    executor.Bind(inputs_[i], address);
  }

  const graph::Builder variables(program_);
  const auto fetch = [&](const graph::Names& names) {
    std::vector<Values> tensors(names.size());
    for (size_t i = 0; i < names.size(); ++i) {
      if (names[i].empty()) continue;
      tensors[i].resize(ElementCount(variables.shape(names[i])));
      EXPECT_OK(device.CopyToHost(executor.Address(names[i]), tensors[i].size() * sizeof(float),
                                  tensors[i].data()));
    }
    return tensors;
  };
  const auto run = [&] {
    if (const Status status = executor.Start(1, reference::kContext); !status.ok()) {
      throw std::runtime_error(status.ToString());
    }
    Unwrap(executor.Advance());
    return Results{fetch(outputs_), fetch(gradients_)};
  };
  const Results first = run();
  Results second = run();
  EXPECT_TRUE(SameBits(first.outputs, second.outputs) &&
              SameBits(first.gradients, second.gradients))
      << "a second run of the same kernels differs";
  return second;
}

bool SameBits(const std::vector<Values>& a, const std::vector<Values>& b) {
  const auto bits = [](float value) { return std::bit_cast<uint32_t>(value); };
  return std::ranges::equal(a, b, [&](const Values& left, const Values& right) {
    return std::ranges::equal(left, right, {}, bits, bits);
  });
}

}  // namespace oarlock::kernels
