#include "telemetry/metrics.h"

#include <gmock/gmock.h>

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

TEST(ProgressTest, ALineHasTheLossTheRateAndTheTimeLeft) {
  EXPECT_EQ(ProgressText({300, 938, 1, 0.35, 21'400, 3725}),
            "step 300/938  epoch 1  loss 0.3500  21.4k samples/s  1:02:05 left");
}

}  // namespace
}  // namespace oarlock::telemetry
