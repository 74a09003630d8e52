// Twenty steps of each optimizer, against results that pytorch/make_expected.py recorded.
#include <cmath>
#include <sstream>

#include "base/status.h"
#include "tests/e2e/program.h"

namespace oarlock::testing {
namespace {

double RelativeError(const std::vector<float>& actual, const std::vector<float>& expected) {
  double error = 0;
  double norm = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error += std::pow(actual.at(i) - expected[i], 2);
    norm += std::pow(expected[i], 2);
  }
  return std::sqrt(error / norm);
}

class PyTorchTest : public JobTest, public ::testing::WithParamInterface<const char*> {};

TEST_P(PyTorchTest, EachOptimizerEndsWithTheSameWeightsAndStatistics) {
  const std::string stem = SourcePath("tests/e2e/pytorch/") + GetParam();
  Tensors expected = ReadTensors(stem + "-expected.safetensors");
  std::istringstream cases(ReadFile(SourcePath("tests/e2e/pytorch/optimizers.tsv")));
  double worst = 0;
  for (std::string name, settings; std::getline(cases >> name >> std::ws, settings);) {
    ASSERT_TRUE(Succeeded(Oarlock({"train", stem + ".yaml", "--out", folder_ / name, "--pservers",
                                   "2", "--device", "cpu", "--set", "optimizer=" + settings})));
    for (const auto& [tensor, values] : ReadTensors(folder_ / name)) {
      if (tensor.find('/') != std::string::npos) continue;
      const auto reference = expected.extract(fmt::format("{}:{}", name, tensor));
      ASSERT_TRUE(reference) << tensor;
      const double error = RelativeError(values, reference.mapped());
      EXPECT_LT(error, 1e-4) << reference.key();
      worst = std::max(worst, error);
    }
  }
  EXPECT_EQ(expected.size(), 0);
  fmt::print("largest relative error: {:.1e}\n", worst);
}

using DeepFmTest = JobTest;

TEST_F(DeepFmTest, AdagradRowsMatchSparseEmbeddingsStepForStepOnAnyCluster) {
  constexpr size_t kSteps = 20;
  const std::string stem = SourcePath("tests/e2e/pytorch/deepfm");
  const Tensors history = ReadTensors(stem + "-expected.safetensors");
  double worst = 0;
  for (const char* processes : {"1", "3"}) {
    const std::string out = folder_ / processes;
    ASSERT_TRUE(Succeeded(Oarlock({"train", stem + ".yaml", "--out", out, "--device", "cpu",
                                   "--trainers", processes, "--pservers", processes})));
    for (size_t step = 1; step <= kSteps; ++step) {
      Tensors state = ReadTensors(fmt::format("{}/checkpoints/step-{:08}", out, step));
      for (const auto& [name, steps] : history) {
        const size_t size = steps.size() / kSteps;
        const std::vector<float> expected(steps.begin() + (step - 1) * size,
                                          steps.begin() + step * size);
        std::vector<float> actual = state[name];
        if (name.ends_with("/values")) {
          actual.clear();
          for (const auto& [id, row] : RowsOf(state, name.substr(0, name.find('/')))) {
            actual.insert(actual.end(), row.begin(), row.end());
          }
        }
        const double error = RelativeError(actual, expected);
        EXPECT_LT(error, 1e-4) << name << " at step " << step;
        worst = std::max(worst, error);
      }
    }
  }
  fmt::print("largest relative error: {:.1e}\n", worst);
}

INSTANTIATE_TEST_SUITE_P(Models, PyTorchTest, ::testing::Values("mlp", "cnn", "branches"),
                         [](const auto& model) { return model.param; });

}  // namespace
}  // namespace oarlock::testing
