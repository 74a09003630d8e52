#include <filesystem>
#include <nlohmann/json.hpp>

#include "coordinator/run.h"
#include "job/job.h"
#include "tests/support/jobs.h"
#include "tests/support/simulation.h"
#include "tests/support/status.h"

namespace oarlock::testing {
namespace {

using ::testing::ElementsAre;

class ResumeTest : public JobTest {
 protected:
  StatusOr<coordinator::Run> Open(const Strings& overrides) const {
    return coordinator::OpenRun(LocalStorage(), Unwrap(job::Load(job_, overrides)), out_);
  }

  const std::string job_ = WriteBusyJob();
  const std::string out_ = folder_ / "out";
};

TEST_F(ResumeTest, EachOptimizerResumesOnAnotherClusterWithTheSameBits) {
  for (const char* optimizer : {"{type: sgd, lr: 0.01, momentum: 0.9, nesterov: true}", "adam",
                                "adamw", "adagrad", "{type: rmsprop, lr: 0.001, momentum: 0.5}"}) {
    const auto train = [&](int steps, const std::string& out, ClusterShape shape) {
      return Simulate(
          job_, {fmt::format("optimizer={}", optimizer), fmt::format("train.steps={}", steps)}, out,
          shape);
    };
    const ScratchFolder runs;
    ASSERT_OK(train(20, runs / "whole", {}));
    ASSERT_OK(train(7, runs / "pieces", {2, 2}));   // The end of an epoch.
    ASSERT_OK(train(10, runs / "pieces", {1, 5}));  // The middle of one.
    ASSERT_OK(train(20, runs / "pieces", {3, 3}));
    EXPECT_TRUE(SameBits(ReadTensors(runs / "whole"), ReadTensors(runs / "pieces"))) << optimizer;
  }
}

TEST_F(ResumeTest, MicroBatchesAreTheTrainersOfTheFirstStartEverAfter) {
  ASSERT_OK(Simulate(job_, {"train.micro_batches=null", "train.steps=5"}, out_, {4, 1}));
  ASSERT_OK(Simulate(job_, {"train.micro_batches=null"}, out_, {1, 1}));
  ASSERT_OK(Simulate(job_, {}, folder_ / "whole"));
  EXPECT_TRUE(SameBits(ReadTensors(out_), ReadTensors(folder_ / "whole")));
}

TEST_F(ResumeTest, WhatWouldChangeTheMeaningOfTheStateIsRefusedWithTheDifference) {
  ASSERT_OK(Simulate(job_, {"train.steps=2"}, out_));
  EXPECT_TRUE(IsBadInput(Open({"model.fc1.units=20"}), "model.fc1.units was 521 and is now 20"));
  EXPECT_TRUE(IsBadInput(Open({"model.fc1.activation=tanh"}), "gelu", "tanh"));
  EXPECT_TRUE(IsBadInput(Open({"seed=8"}), "seed was 7"));
  EXPECT_TRUE(IsBadInput(Open({"train.batch_size=8"}), "train.batch_size"));
  EXPECT_TRUE(IsBadInput(Open({"optimizer.type=adamw"}), "optimizer.type"));
  EXPECT_TRUE(IsBadInput(Open({"model.out.optimizer=sgd"}), "'out.weight'", "exp_avg"));
  EXPECT_TRUE(IsBadInput(Open({"data.inputs.image.transform=log1p"}), "transform"));
  std::string rows = ReadFile(folder_ / "rows.csv");
  rows[rows.size() - 2] = '0';
  folder_.Write("rows.csv", rows);
  EXPECT_TRUE(IsBadInput(Open({}), "training data has changed", "rows.csv"));
}

TEST_F(ResumeTest, MoreStepsAnotherRateAndMovedFilesAreAllowedAndListed) {
  ASSERT_OK(Simulate(job_, {"train.steps=2"}, out_));
  EXPECT_TRUE(Unwrap(Open({"train.steps=2"})).finished);
  EXPECT_FALSE(Unwrap(Open({})).finished);
  EXPECT_THAT(
      Unwrap(Open({"optimizer.lr=0.5"})).changes,
      ElementsAre("optimizer.lr was 0.002 and is now 0.5", "train.steps was 2 and is now 30"));
  std::filesystem::copy(folder_ / "rows.csv", folder_ / "moved.csv");
  EXPECT_OK(Open({"data.train=" + folder_ / "moved.csv"}));
}

TEST_F(ResumeTest, InitFromTakesTheWeightsAloneAndNamesAMismatch) {
  const std::string source = folder_ / "source";
  ASSERT_OK(Simulate(job_, {"train.steps=3"}, source, {1, 2}));
  EXPECT_TRUE(IsBadInput(Open({"train.init_from=" + source, "model.fc1.units=20"}), "init_from",
                         "fc1.weight", "[521, 384]", "[20, 384]"));
  ASSERT_OK(Simulate(job_, {"train.init_from=" + source, "train.steps=0"}, out_, {1, 3}));
  Tensors expected = ReadTensors(source);
  for (auto& [name, values] : expected) {
    if (name.find('/') != std::string::npos) std::ranges::fill(values, 0);
  }
  EXPECT_TRUE(SameBits(ReadTensors(out_), expected));
  EXPECT_EQ(ReadJson(out_ + "/summary.json")["step"], 0);
}

}  // namespace
}  // namespace oarlock::testing
