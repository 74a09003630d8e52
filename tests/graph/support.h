#pragma once

#include <gmock/gmock.h>

#include <map>
#include <string>
#include <vector>

#include "base/random.h"
#include "graph/executor.h"
#include "graph/model.h"
#include "job/job.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace oarlock::graph {

using Fields = std::vector<data::Field>;

// A job whose layers start on line 2.
inline StatusOr<Model> Build(
    const std::string& layers, Mode mode = Mode::kTraining,
    const std::string& loss = "{op: mse, label: label}",
    const Fields& fields = {{"x", {4}}, {"y", {3}}, {"image", {2, 6, 6}}, {"label", {1}, true}},
    Labels labels = Labels::kPresent) {
  const testing::ScratchFolder folder;
  const std::string text = fmt::format(
      "model:\n{}\nloss: {}\noptimizer: sgd\ntrain: {{batch_size: 4}}\n"
      "data: {{format: synthetic, examples: 4, inputs: {{x: {{shape: [4]}}}}}}\n",
      layers, loss);
  ASSIGN_OR_RETURN(const proto::Job job, job::Load(folder.Write("job.yaml", text)));
  return BuildModel(job, fields, mode, labels);
}

inline Names StateNames(const Model& model) {
  Names names;
  for (const proto::Variable& variable : MakeTrainingProgram(model).state) {
    names.push_back(variable.name());
  }
  return names;
}

inline const LayerOutput& LayerOf(const Model& model, const std::string& name) {
  return *std::ranges::find(model.layers, name, &LayerOutput::name);
}

// Runs a program on values in [0.5, 1.5) that depend on each variable's name alone.
class Bench {
 public:
  Bench(const proto::Program& program, const Names& fetches)
      : executor_(*device_, program, fetches) {}

  Executor& executor() { return executor_; }

  // Does nothing if the program has no use for the variable.
  void Bind(const std::string& variable, const std::vector<float>& values) {
    if (!executor_.Uses(variable)) return;
    float* address =
        Floats(memory_.emplace_back(testing::Unwrap(AllocateHost(values.size() * sizeof(float)))));
    std::ranges::copy(values, address);
    executor_.Bind(variable, address);
  }

  void BindAllBut(const std::string& withheld = "") {
    constexpr int64_t kMostRows = 8;
    for (const proto::Variable& variable : executor_.program().variables()) {
      if (variable.kind() == proto::Variable::TEMPORARY || variable.name() == withheld) continue;
      const int64_t count = ElementCount(WithRows(ShapeOf(variable), kMostRows));
      std::vector<float> values(count);
      FillUniform(StreamKey(0, variable.name()), 0, count, 0.5, values.data());
      for (float& value : values) value += 1;
      Bind(variable.name(), values);
    }
  }

  std::vector<float> Run(const std::string& fetch, int64_t rows,
                         const kernels::RunContext& context = {}) {
    EXPECT_OK(executor_.Start(rows, context));
    EXPECT_EQ(testing::Unwrap(executor_.Advance()), nullptr);
    const float* values = executor_.Address(fetch);
    return {values, values + ElementCount(WithRows(ShapeOf(executor_.variable(fetch)), rows))};
  }

 private:
  const std::unique_ptr<kernels::Device> device_ =
      testing::Unwrap(kernels::OpenDevice(kernels::DeviceChoice::kCpu));
  std::vector<Memory> memory_;
  Executor executor_;
};

}  // namespace oarlock::graph
