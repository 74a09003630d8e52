// Mistakes in sums, divisors, schedules and statistics that other parameter servers have made.
#include <cmath>
#include <nlohmann/json.hpp>
#include <numbers>

#include "checkpoint/reader.h"
#include "tests/support/jobs.h"
#include "tests/support/simulation.h"
#include "tests/support/status.h"

namespace oarlock::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatNear;

class ArithmeticTest : public JobTest {
 protected:
  // y = w * x from w = 0, with the loss (y - target)^2: a row's first gradient is -2 * x * target.
  Status Train(const std::string& rows, const Strings& overrides, ClusterShape shape = {}) {
    folder_.Write("rows.csv", rows);
    const std::string job = folder_.Write("job.yaml", R"(
data:
  format: csv
  train: rows*.csv
  header: false
  separator: ","
  shuffle: false
  inputs: {x: {columns: [0]}, target: {columns: [1], type: label}}
model:
  - {name: fc, op: linear, units: 1, bias: false, init: zeros}
loss: {op: mse}
optimizer: {type: sgd, lr: 1}
train: {batch_size: 4, log_every: 1}
)");
    return Simulate(job, overrides, out_, shape);
  }

  const std::string out_ = folder_ / "out";
};

TEST_F(ArithmeticTest, ATwoElementModelTrainsSavesAndRestoresOnFourPservers) {
  const Strings model = {"model.fc.bias=true", "optimizer.lr=0.25"};
  ASSERT_OK(Train("1,1\n", model, {.pservers = 4}));
  EXPECT_THAT(ReadTensors(out_)["fc.bias"], ElementsAre(0.5));
  ASSERT_OK(Train("1,1\n", {model[0], "optimizer.lr=0.125", "train.epochs=2"}, {.pservers = 4}));
  EXPECT_EQ(ReadJson(out_ + "/summary.json")["step"], 2);
  EXPECT_EQ(ReadTensors(out_), (Tensors{{"fc.bias", {0.5}}, {"fc.weight", {0.5}}}));
}

TEST_F(ArithmeticTest, UnevenFilesCountEveryExampleOnceAnEpoch) {
  // With x = 0 the loss of a row is its target squared; these are powers of 4, so sums are unique.
  int row = 0;
  double expected_loss = 0;
  const auto rows = [&](int count) {
    std::string text;
    for (; count > 0; --count, ++row) {
      text += fmt::format("0,{}\n", 1 << row);
      expected_loss += 3 * std::pow(4, row);
    }
    return text;
  };
  folder_.Write("rows-b.csv", rows(7));
  folder_.Write("rows-c.csv", rows(1));
  folder_.Write("rows-d.csv", "");
  ASSERT_OK(
      Train(rows(10), {"train.epochs=3", "data.shuffle=true"}, {.trainers = 3, .pservers = 2}));

  EXPECT_EQ(ReadJson(out_ + "/summary.json")["examples"], 54);
  double loss = 0;
  for (const auto& line : ReadJsonLines(out_ + "/metrics.jsonl")) {
    loss += line["loss"].get<double>() * (line["step"].get<int>() % 5 == 0 ? 2 : 4);
  }
  EXPECT_EQ(loss, expected_loss);
}

TEST_F(ArithmeticTest, TheDivisorIsTheExamplesAndNotTheTrainers) {
  // Gradients 5, 1, 1 and 1, in parts of 0, 1, 1, 1 and 1 rows, or of 1, 1 and 2.
  for (const int trainers : {3, 5}) {
    ASSERT_OK(LocalStorage().Remove(out_));
    ASSERT_OK(Train("1,-2.5\n1,-0.5\n1,-0.5\n1,-0.5\n", {}, {.trainers = trainers}));
    EXPECT_THAT(ReadTensors(out_)["fc.weight"], ElementsAre(-2));
  }
}

TEST_F(ArithmeticTest, OneTrainerWithEightRowsMatchesFourWithTwo) {
  const std::string rows = "1,2\n-3,4\n0.5,6\n7,-8\n2,2\n1,1\n-1,3\n4,0\n";
  const Strings overrides = {"train.batch_size=8", "train.epochs=3", "optimizer.lr=0.01"};
  ASSERT_OK(Train(rows, overrides));
  const float alone = ReadTensors(out_)["fc.weight"][0];
  ASSERT_OK(LocalStorage().Remove(out_));
  ASSERT_OK(Train(rows, overrides, {.trainers = 4}));
  EXPECT_LT(alone, -0.1);
  EXPECT_THAT(ReadTensors(out_)["fc.weight"], ElementsAre(FloatNear(alone, 1e-6)));
}

TEST_F(ArithmeticTest, ClippingUsesTheNormAcrossPservers) {
  // The weight's gradient is 3 and the bias's is 4, and each has a pserver to itself.
  ASSERT_OK(Train("0.75,-2\n", {"model.fc.bias=true", "optimizer.clip_norm=1"}, {.pservers = 2}));
  Tensors state = ReadTensors(out_);
  EXPECT_THAT(state["fc.weight"], ElementsAre(FloatNear(-0.6, 1e-6)));
  EXPECT_THAT(state["fc.bias"], ElementsAre(FloatNear(-0.8, 1e-6)));
}

TEST_F(ArithmeticTest, TheScheduleAdvancesOnceAStepOnAnyClusterAndAcrossAResume) {
  // The target is so far off that the gradient stays -1, and the weight is the sum of the rates.
  const auto train = [&](int steps, ClusterShape shape) {
    return Train("0.0000009536743164062500,524288\n",
                 {"optimizer.schedule={type: cosine, warmup_steps: 4, total_steps: 20}",
                  fmt::format("train.steps={}", steps)},
                 shape);
  };
  ASSERT_OK(train(9, {.trainers = 3, .pservers = 2}));
  ASSERT_OK(train(20, {.trainers = 2, .pservers = 3}));

  const nlohmann::json lines = ReadJsonLines(out_ + "/metrics.jsonl");
  ASSERT_EQ(lines.size(), 20);
  double sum = 0;
  for (int step = 0; step < 20; ++step) {
    const double rate =
        step < 4 ? (step + 1) / 4.0 : (1 + std::cos(std::numbers::pi * (step - 4) / 16)) / 2;
    EXPECT_NEAR(lines[step]["lr"].get<double>(), rate, 1e-12) << step;
    sum += rate;
  }
  EXPECT_THAT(ReadTensors(out_)["fc.weight"], ElementsAre(FloatNear(sum, 1e-5)));
}

TEST_F(ArithmeticTest, DecayComesAfterClippingAndSparesStatisticsAndFrozenVariables) {
  // A gradient of 2 * (1 - -4) = 10 is clipped to 1; then 0.5 of the weight, which is 1, is added.
  ASSERT_OK(
      Train("1,-4\n1,-4\n", {R"(model=[
      {name: still, op: linear, units: 1, bias: false, init: ones, frozen: true},
      {name: fc, op: linear, units: 1, bias: false, init: ones},
      {name: bn, op: batch_norm, in: still, frozen: true, momentum: 0},
      {name: sum, op: add, in: [fc, bn]}])",
                             "optimizer={type: sgd, lr: 0.1, weight_decay: 0.5, clip_norm: 1}"}));
  Tensors state = ReadTensors(out_);
  EXPECT_THAT(state["fc.weight"], ElementsAre(FloatNear(0.85, 1e-6)));
  for (const char* name : {"still.weight", "bn.weight", "bn.running_var"}) {
    EXPECT_THAT(state[name], ElementsAre(1)) << name;
  }
}

TEST_F(ArithmeticTest, BatchNormStatisticsFollowTheWholeBatchAndSurviveABatchOfOneRow) {
  // Each part of the first batch has no variance of its own; the batch has 4/3. Then one row.
  ASSERT_OK(Train("4,0\n4,0\n6,0\n6,0\n5,0\n",
                  {"model=[{name: bn, op: batch_norm}]", "train.epochs=60", "optimizer.lr=0.01"},
                  {.trainers = 2, .pservers = 2}));
  Tensors state = ReadTensors(out_);
  EXPECT_THAT(state["bn.running_mean"], ElementsAre(FloatNear(5, 1e-3)));
  EXPECT_THAT(state["bn.running_var"], ElementsAre(FloatNear(4.0 / 3, 1e-3)));
}

TEST_F(ArithmeticTest, AnOverflowStopsTheJobByNameAndLeavesTheCheckpointsFinite) {
  // The third step overflows the weight's gradient, but not the bias's, on the other pserver.
  const Status status = Train("1,1\n1,1\n1e30,1e15\n1,1\n",
                              {"model.fc.bias=true", "train.batch_size=1", "optimizer.lr=0.1",
                               "checkpoint={every_steps: 1, keep: 1}"},
                              {.trainers = 1, .pservers = 2});
  EXPECT_TRUE(Fails(status, StatusCode::kAborted, "step 3", "'fc.weight'", "not finite"));
  const auto checkpoints = Unwrap(checkpoint::List(LocalStorage(), out_));
  ASSERT_EQ(checkpoints.size(), 1);
  EXPECT_EQ(checkpoints[0].step, 2);
  EXPECT_THAT(ReadTensors(out_)["fc.bias"], ElementsAre(FloatNear(0.32, 1e-6)));
}

TEST_F(ArithmeticTest, ALayerThatTheLossDoesNotReachKeepsItsValues) {
  ASSERT_OK(Train("1,1\n", {R"(model=[{name: aside, op: linear, units: 1, bias: false, init: ones},
                                      {name: fc, op: linear, in: x, units: 1}])",
                            "optimizer.weight_decay=0.5"}));
  EXPECT_THAT(ReadTensors(out_)["aside.weight"], ElementsAre(1));
}

}  // namespace
}  // namespace oarlock::testing
