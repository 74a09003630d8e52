#include "telemetry/metrics.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "telemetry/progress.h"

namespace oarlock::telemetry {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pair;

TEST(MetricsTest, MergedPartsGiveTheMetricsOfTheWhole) {
  proto::Job job;
  job.add_loss()->set_op(proto::Loss::SIGMOID_CROSS_ENTROPY);
  for (const auto metric : {proto::ACCURACY, proto::AUC, proto::RMSE}) job.add_metrics(metric);
  constexpr int kRows = 1000;
  std::mt19937 random(1);
  std::vector<float> labels(kRows);
  std::vector<float> logits(kRows);
  double correct = 0;
  double squares = 0;
  for (int row = 0; row < kRows; ++row) {
    labels[row] = row % 4 == 0 ? 1 : 0;
    logits[row] = std::round(std::normal_distribution<float>(labels[row] - 2, 3)(random) * 8) / 8;
    correct += (logits[row] > 0) == (labels[row] == 1) ? 1 : 0;
    squares += std::pow(1 / (1 + std::exp(-logits[row])) - labels[row], 2);
  }
  double wins = 0;
  for (int positive = 0; positive < kRows; positive += 4) {
    for (int other = 0; other < kRows; ++other) {
      if (labels[other] == 1) continue;
      wins += logits[positive] == logits[other] ? 0.5 : logits[positive] > logits[other] ? 1 : 0;
    }
  }

  proto::MetricSums total;
  for (const auto& [begin, rows] : {std::pair(0, 1), {1, 600}, {601, 399}}) {
    const auto part = [&](const std::vector<float>& all) {
      return std::span(all).subspan(begin, rows);
    };
    proto::MetricSums sums;
    Accumulate(job, {.losses = part(labels), .outputs = part(logits), .labels = part(labels)},
               sums);
    Merge(sums, total);
  }
  Merge({}, total);
  EXPECT_THAT(Summarize(job, total),
              ElementsAre(Pair("loss", 0.25), Pair("accuracy", correct / kRows),
                          Pair("auc", DoubleNear(wins / (250 * 750), 1e-9)),
                          Pair("rmse", DoubleNear(std::sqrt(squares / kRows), 1e-6))));
}

proto::Job JobOf(proto::Loss::Op loss, std::initializer_list<proto::Metric> metrics) {
  proto::Job job;
  job.add_loss()->set_op(loss);
  for (const proto::Metric metric : metrics) job.add_metrics(metric);
  return job;
}

TEST(MetricsTest, OneLogitAndTwoClassesGiveTheSameLogLossAndCalibration) {
  const float odds = std::log(3.0F);
  const std::vector<float> labels = {1, 0, 0, 1};
  const std::pair<proto::Loss::Op, std::vector<float>> cases[] = {
      {proto::Loss::SIGMOID_CROSS_ENTROPY, {odds, odds, 0, -1000}},
      {proto::Loss::SOFTMAX_CROSS_ENTROPY, {0, odds, -odds, 0, 7, 7, 1000, 0}},
  };
  for (const auto& [loss, outputs] : cases) {
    const proto::Job job = JobOf(loss, {proto::LOG_LOSS, proto::CALIBRATION});
    proto::MetricSums part;
    Accumulate(job, {.losses = labels, .outputs = outputs, .labels = labels}, part);
    proto::MetricSums total = part;
    Merge(part, total);
    const double log_loss = (1000 - std::log(0.75 * 0.25 * 0.5)) / 4;
    EXPECT_THAT(Summarize(job, total),
                ElementsAre(Pair("loss", 0.5), Pair("log_loss", DoubleNear(log_loss, 1e-6)),
                            Pair("calibration", DoubleNear((0.75 + 0.75 + 0.5) / 2, 1e-6))));
  }
}

TEST(MetricsTest, GroupedAucWeighsGroupsOfBothClassesInAnyOrderOfMerging) {
  struct Example {
    std::optional<uint64_t> group;
    float logit;
    float label;
  };
  // Group 0 has an AUC of 3.5 / 4, and the last an AUC of 0, by less than any bin's width.
  std::vector<Example> examples = {
      {0, 1, 0}, {0, 2, 0},  {0, 2, 1},  {0, 3, 1},          {5, 3, 1},
      {5, 4, 1}, {{}, 1, 0}, {{}, 2, 1}, {UINT64_MAX, 4, 1}, {UINT64_MAX, 4.000001F, 0}};
  const proto::Job job = JobOf(proto::Loss::SIGMOID_CROSS_ENTROPY, {proto::GROUPED_AUC});
  std::mt19937 random(1);
  for (int order = 0; order < 20; ++order) {
    std::ranges::shuffle(examples, random);
    proto::MetricSums total;
    for (const Example& example : examples) {
      proto::MetricSums part;
      Accumulate(
          job, {{&example.label, 1}, {&example.logit, 1}, {&example.label, 1}, {&example.group, 1}},
          part);
      Merge(part, total);
    }
    EXPECT_THAT(Summarize(job, total).back(), Pair("grouped_auc", 3.5 / 6));
  }
}

TEST(MetricsTest, LessLogLossAndACalibrationNearerOneAreBetter) {
  EXPECT_TRUE(IsBetter("log_loss", 0.4, 0.5));
  EXPECT_TRUE(IsBetter("grouped_auc", 0.7, 0.6));
  EXPECT_TRUE(IsBetter("calibration", 1.1, 0.8));
  EXPECT_TRUE(IsBetter("calibration", 0.9, 1.2));
}

TEST(ProgressTest, ALineHasTheLossTheRateAndTheTimeLeft) {
  EXPECT_EQ(ProgressText({300, 938, 1, 0.35, 21'400, 3725}),
            "step 300/938  epoch 1  loss 0.3500  21.4k samples/s  1:02:05 left");
}

}  // namespace
}  // namespace oarlock::telemetry
