// `eval` and `predict`.
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/log.h"
#include "checkpoint/reader.h"
#include "cli/flags.h"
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

  Arguments arguments() {
    return job.arguments() +
           Arguments{{"--checkpoint", &checkpoint,
                      "A checkpoint, an output folder (its newest) or a safetensors file", true}} +
           device.arguments();
  }
};

// Calls `use` after each batch of the data set has gone through the checkpoint's model.
Status ForEachBatch(const Flags& flags, const proto::Job& job, const graph::Model& model,
                    const graph::Names& fetches, data::Dataset& dataset,
                    const std::function<Status(trainer::Inference&)>& use) {
  ASSIGN_OR_RETURN(const auto device, flags.device.Open());
  ASSIGN_OR_RETURN(const std::string given, ResolvePath(flags.checkpoint));
  ASSIGN_OR_RETURN(const auto reader, checkpoint::Open(LocalStorage(), given));
  ASSIGN_OR_RETURN(const auto restored,
                   trainer::RestoredModel::Create(LocalStorage(), *reader, *device, job, model,
                                                  fetches, dataset));
  LogInfo("weights from {}; device: {}", reader->path(), device->info().description);
  for (data::Range rest = {.rows = dataset.rows()}; rest.rows > 0;) {
    RETURN_IF_ERROR(restored->inference().RunBatch(rest));
    RETURN_IF_ERROR(use(restored->inference()));
  }
  return OkStatus();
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
  RETURN_IF_ERROR(ForEachBatch(
      flags, job, model, trainer::ScoringFetches(model), *dataset,
      [&](trainer::Inference& inference) { return trainer::Score(job, model, inference, sums); }));

  const telemetry::Metrics metrics = telemetry::Summarize(job, sums);
  nlohmann::ordered_json report = {{"examples", sums.examples()}};
  for (const auto& [name, value] : metrics) report[name] = value;
  fmt::print("{}\n", flags.json ? report.dump(2)
                                : fmt::format("examples {}  {}", sums.examples(),
                                              telemetry::MetricsText(metrics)));
  return 0;
}

StatusOr<int> Predict(const Flags& flags) {
  ASSIGN_OR_RETURN(const proto::Job job, flags.job.Load());
  ASSIGN_OR_RETURN(const auto dataset, data::OpenUnlabelled(job.data(), flags.input));
  ASSIGN_OR_RETURN(
      const graph::Model model,
      graph::BuildModel(job, dataset->fields(), graph::Mode::kInference, graph::Labels::kAbsent));
  ASSIGN_OR_RETURN(const auto table, trainer::PredictionTable::Create(model, flags.fetches));

  std::unique_ptr<WritableFile> file;
  if (flags.output != "-") {
    ASSIGN_OR_RETURN(const std::string path, ResolvePath(flags.output));
    for (const proto::DataIdentity::File& input : dataset->identity().files()) {
      if (std::error_code absent; std::filesystem::equivalent(input.path(), path, absent)) {
        return BadInput("{}: --output would replace the input", flags.output);
      }
    }
    ASSIGN_OR_RETURN(file, LocalStorage().Create(path));
  }
  const auto write = [&](const std::string& text) {
    if (file != nullptr) return file->Append(BytesOf(text));
    fmt::print("{}", text);
    return OkStatus();
  };
  RETURN_IF_ERROR(write(table.Header()));
  RETURN_IF_ERROR(ForEachBatch(flags, job, model, table.fetches(), *dataset,
                               [&](trainer::Inference& inference) -> Status {
                                 ASSIGN_OR_RETURN(const std::string rows, table.Rows(inference));
                                 return write(rows);
                               }));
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
                    {"--fetch", &flags->fetches, "Write this layer's output instead"}},
      [flags] { return Predict(*flags); }};
}

}  // namespace oarlock::cli
