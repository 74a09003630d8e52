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

}  // namespace
}  // namespace oarlock::testing
