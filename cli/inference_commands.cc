// `eval` and `predict`.
#include <absl/strings/escaping.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/log.h"
#include "checkpoint/reader.h"
#include "cli/flags.h"
#include "graph/scoring_inputs.h"
#include "job/job.h"
#include "telemetry/metrics.h"
#include "trainer/predictions.h"
#include "trainer/restored_model.h"

namespace oarlock::cli {
namespace {

struct Flags {
  JobFlags job;
  std::string checkpoint;
  DeviceFlag device;
  bool json = false;
  std::string input;
  std::string output;
  std::vector<std::string> fetches;
  std::vector<std::string> carried;

  Arguments arguments() {
    return job.arguments() +
           Arguments{{"--checkpoint", &checkpoint,
                      "A checkpoint, an output folder (its newest) or a safetensors file", true}} +
           device.arguments();
  }
};

struct Session {
  std::unique_ptr<kernels::Device> device;
  std::unique_ptr<trainer::RestoredModel> model;
  data::Range rest;
};

StatusOr<Session> Restore(const Flags& flags, const proto::Job& job, const graph::Model& model,
                          const graph::Names& fetches, data::Dataset& dataset) {
  Session session = {.rest = {.rows = dataset.rows()}};
  ASSIGN_OR_RETURN(session.device, flags.device.Open());
  ASSIGN_OR_RETURN(const std::string given, ResolvePath(flags.checkpoint));
  ASSIGN_OR_RETURN(const auto reader, checkpoint::Open(LocalStorage(), given));
  ASSIGN_OR_RETURN(session.model,
                   trainer::RestoredModel::Create(LocalStorage(), *reader, *session.device, job,
                                                  model, fetches, dataset));
  if (reader->manifest() != nullptr && reader->manifest()->has_job()) {
    for (const job::Difference& change : job::Differences(reader->manifest()->job(), job)) {
      if (!change.key.starts_with("data.inputs") && !change.key.starts_with("model")) continue;
      LogWarning("{} was {:.200} in training, and is now {:.200}", change.key, change.before,
                 change.after);
    }
  }
  LogInfo("weights from {}; device: {}", reader->path(), session.device->info().description);
  return session;
}

StatusOr<int> Evaluate(const Flags& flags) {
  ASSIGN_OR_RETURN(const proto::Job job, flags.job.Load());
  ASSIGN_OR_RETURN(const auto dataset, data::OpenEvaluation(job.data(), job.seed()));
  if (dataset == nullptr || dataset->rows() == 0) {
    return BadInput("{}: there is nothing to evaluate; give data.eval or data.holdout",
                    job.data().location());
  }
  ASSIGN_OR_RETURN(const graph::Model model,
                   graph::BuildModel(job, dataset->fields(), graph::Mode::kInference));
  RETURN_IF_ERROR(graph::CheckLabels(model, *dataset));
  proto::MetricSums sums;
  ASSIGN_OR_RETURN(Session session,
                   Restore(flags, job, model, trainer::Scorer::Fetches(model), *dataset));
  trainer::Scorer scorer(job, model, session.model->inference());
  while (session.rest.rows > 0) {
    RETURN_IF_ERROR(session.model->RunBatch(session.rest));
    RETURN_IF_ERROR(scorer.AddBatch(sums));
  }

  const telemetry::Metrics metrics = telemetry::Summarize(job, sums);
  nlohmann::ordered_json report = {{"examples", sums.examples()}};
  for (const auto& [name, value] : metrics) report[name] = value;
  fmt::print("{}\n", flags.json ? report.dump(2)
                                : fmt::format("examples {}  {}", sums.examples(),
                                              telemetry::MetricsText(metrics)));
  return 0;
}

// Null for standard output.
StatusOr<std::unique_ptr<WritableFile>> CreateOutput(const Flags& flags,
                                                     const data::Dataset& dataset) {
  if (flags.output == "-" || flags.output == "/dev/stdout") return nullptr;
  ASSIGN_OR_RETURN(const std::string path, ResolvePath(flags.output));
  std::vector<std::string> inputs = {flags.job.path, flags.checkpoint};
  for (const proto::DataIdentity::File& file : dataset.identity().files()) {
    absl::CUnescape(file.path(), &inputs.emplace_back());
  }
  std::error_code absent;
  for (const std::string& input : inputs) {
    if (std::filesystem::equivalent(input, path, absent)) {
      return BadInput("{}: --output would replace the input", flags.output);
    }
  }
  const std::string target = std::filesystem::canonical(path, absent);  // Through any link.
  return LocalStorage().Create(absent ? path : target);
}

StatusOr<int> Predict(const Flags& flags) {
  ASSIGN_OR_RETURN(const proto::Job whole, flags.job.Load());
  const proto::Job job = graph::WithoutScoringInputs(whole);
  ASSIGN_OR_RETURN(const auto dataset, data::OpenUnlabelled(job.data(), flags.input));
  ASSIGN_OR_RETURN(
      const graph::Model model,
      graph::BuildModel(job, dataset->fields(), graph::Mode::kInference, graph::Labels::kAbsent));
  std::unique_ptr<data::CarriedColumns> carried;
  if (!flags.carried.empty()) {
    ASSIGN_OR_RETURN(carried, data::OpenCarried(job.data(), flags.input, flags.carried));
  }
  ASSIGN_OR_RETURN(auto table,
                   trainer::PredictionTable::Create(model, flags.fetches, std::move(carried)));

  ASSIGN_OR_RETURN(const std::unique_ptr<WritableFile> file, CreateOutput(flags, *dataset));
  ASSIGN_OR_RETURN(Session session, Restore(flags, whole, model, table.fetches(), *dataset));
  const auto write = [&](const std::string& text) {
    if (file != nullptr) return file->Append(BytesOf(text));
    fmt::print("{}", text);
    return OkStatus();
  };
  RETURN_IF_ERROR(write(table.Header()));
  while (session.rest.rows > 0) {
    RETURN_IF_ERROR(session.model->RunBatch(session.rest));
    ASSIGN_OR_RETURN(const std::string rows, table.Rows(session.model->inference()));
    RETURN_IF_ERROR(write(rows));
  }
  if (file == nullptr) return 0;
  RETURN_IF_ERROR(file->Commit());
  LogInfo("wrote {} rows to {}", dataset->rows(), flags.output);
  return 0;
}

}  // namespace

Command EvalCommand() {
  auto flags = std::make_shared<Flags>();
  return {"eval", "Score a checkpoint on the job's evaluation data",
          flags->arguments() + Arguments{{"--json", &flags->json, "Print JSON"}},
          [flags] { return Evaluate(*flags); }};
}

Command PredictCommand() {
  auto flags = std::make_shared<Flags>();
  return {
      "predict", "Write a checkpoint's predictions as CSV, a row for each example, in order",
      flags->arguments() +
          Arguments{{"--input", &flags->input, "In the job's format; labels are optional", true},
                    {"--output", &flags->output, "A file, or - for standard output", true},
                    {"--fetch", &flags->fetches, "Write this layer's output instead"},
                    {"--carry", &flags->carried,
                     "Start each row with this column of the input, such as an id"}},
      [flags] { return Predict(*flags); }};
}

}  // namespace oarlock::cli
