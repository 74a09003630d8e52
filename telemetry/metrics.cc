#include "telemetry/metrics.h"

#include <absl/strings/ascii.h>
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace oarlock::telemetry {
namespace {

// AUC counts examples in bins of logit / (1 + |logit|), which are 3e-5 wide at a logit of 0 and
// 2e-3 wide at 7, and which never run out.
constexpr int kBins = 1 << 16;

void CountForAuc(double logit, bool positive, proto::MetricSums& sums) {
  const double position = (logit / (1 + std::abs(logit)) + 1) / 2;
  const int bin = std::isnan(position) ? 0 : std::min<int>(position * kBins, kBins - 1);
  ++(*(positive ? sums.mutable_positives() : sums.mutable_negatives()))[bin];
}

double Auc(const proto::MetricSums& sums) {
  double positives = 0;
  double negatives = 0;
  double ordered_pairs = 0;
  for (int bin = 0; bin < std::min(sums.positives_size(), sums.negatives_size()); ++bin) {
    ordered_pairs += sums.positives(bin) * (negatives + sums.negatives(bin) / 2.0);
    positives += sums.positives(bin);
    negatives += sums.negatives(bin);
  }
  return ordered_pairs / (positives * negatives);
}

void AddBins(const google::protobuf::RepeatedField<int64_t>& other,
             google::protobuf::RepeatedField<int64_t>& bins) {
  bins.Resize(std::max(bins.size(), other.size()), 0);
  std::transform(other.begin(), other.end(), bins.begin(), bins.begin(), std::plus());
}

}  // namespace

void Accumulate(const proto::Job& job, const Scored& batch, proto::MetricSums& sums) {
  const bool auc = std::ranges::count(job.metrics(), proto::AUC) > 0;
  if (auc) {
    sums.mutable_positives()->Resize(kBins, 0);
    sums.mutable_negatives()->Resize(kBins, 0);
  }
  sums.set_examples(sums.examples() + std::ssize(batch.losses));
  for (const float loss : batch.losses) sums.set_loss(sums.loss() + loss);

  const proto::Loss::Op op = job.loss(0).op();
  const size_t width = batch.outputs.size() / batch.labels.size();
  int64_t correct = 0;
  for (size_t i = 0; i < batch.labels.size(); ++i) {
    const float label = batch.labels[i];
    const std::span<const float> scores = batch.outputs.subspan(i * width, width);
    if (op == proto::Loss::SOFTMAX_CROSS_ENTROPY) {
      correct += std::ranges::max_element(scores) - scores.begin() == label ? 1 : 0;
      if (auc) CountForAuc(scores[1] - scores[0], label == 1, sums);
      continue;
    }
    double prediction = scores[0];
    if (op == proto::Loss::SIGMOID_CROSS_ENTROPY) {
      correct += (prediction > 0) == (label > 0.5) ? 1 : 0;
      if (auc) CountForAuc(prediction, label > 0.5, sums);
      prediction = 1 / (1 + std::exp(-prediction));
    }
    sums.set_squared_error(sums.squared_error() + (prediction - label) * (prediction - label));
  }
  sums.set_predictions(sums.predictions() + std::ssize(batch.labels));
  sums.set_correct(sums.correct() + correct);
}

void Merge(const proto::MetricSums& other, proto::MetricSums& sums) {
  sums.set_examples(sums.examples() + other.examples());
  sums.set_loss(sums.loss() + other.loss());
  sums.set_predictions(sums.predictions() + other.predictions());
  sums.set_correct(sums.correct() + other.correct());
  sums.set_squared_error(sums.squared_error() + other.squared_error());
  AddBins(other.positives(), *sums.mutable_positives());
  AddBins(other.negatives(), *sums.mutable_negatives());
}

std::vector<std::string> MetricNames(const proto::Job& job) {
  std::vector<std::string> names = {"loss"};
  for (const int metric : job.metrics()) {
    names.push_back(absl::AsciiStrToLower(proto::Metric_Name(metric)));
  }
  return names;
}

bool IsBetter(const std::string& metric, double value, double than) {
  return metric == "loss" || metric == "rmse" ? value < than : value > than;
}

Metrics Summarize(const proto::Job& job, const proto::MetricSums& sums) {
  if (sums.examples() == 0) return {};
  const std::vector<std::string> names = MetricNames(job);
  Metrics metrics = {{names[0], sums.loss() / sums.examples()}};
  const auto predictions = static_cast<double>(sums.predictions());
  for (const int metric : job.metrics()) {
    metrics.emplace_back(names[metrics.size()],
                         metric == proto::ACCURACY ? sums.correct() / predictions
                         : metric == proto::AUC    ? Auc(sums)
                                                   : std::sqrt(sums.squared_error() / predictions));
  }
  return metrics;
}

std::string MetricsText(const Metrics& metrics) {
  std::string text;
  for (const auto& [name, value] : metrics) {
    text += fmt::format("{}{} {:#.4g}", text.empty() ? "" : "  ", name, value);
  }
  return text;
}

}  // namespace oarlock::telemetry
