#include "graph/workload.h"

#include <algorithm>

#include "base/suggest.h"
#include "checkpoint/writer.h"
#include "telemetry/metrics.h"

namespace oarlock::graph {
namespace {

std::string FieldsText(const data::Dataset& dataset) {
  std::string text;
  for (const data::Field& field : dataset.fields()) {
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", field.name, ShapeText(field.shape));
    if (field.is_label) text += " as a label";
    if (field.is_ids) text += field.is_list ? " of lists of ids" : " of ids";
    if (field.has_values) text += " with values";
    if (field.standardize) text += " standardized";
  }
  return text;
}

Status CheckKeepBest(const proto::Job& job, bool evaluates) {
  const proto::CheckpointPolicy& policy = job.checkpoint();
  if (policy.keep_best().empty()) return OkStatus();
  if (!evaluates) return BadInput("{}: 'keep_best' needs data to evaluate", policy.location());
  const std::vector<std::string> names = telemetry::MetricNames(job);
  if (std::ranges::count(names, policy.keep_best()) > 0) return OkStatus();
  return BadInput("{}: 'keep_best' is '{}', which is not among the job's metrics{}",
                  policy.location(), policy.keep_best(), Suggestion(policy.keep_best(), names));
}

}  // namespace

StatusOr<Workload> OpenWorkload(const proto::Job& job) {
  Workload workload;
  ASSIGN_OR_RETURN(workload.training_data, data::OpenTraining(job.data(), job.seed()));
  const std::vector<data::Field>& fields = workload.training_data->fields();
  ASSIGN_OR_RETURN(const Model model, BuildModel(job, fields, Mode::kTraining));
  RETURN_IF_ERROR(CheckLabels(model, *workload.training_data));
  workload.training = MakeTrainingProgram(model);
  RETURN_IF_ERROR(WithContext(
      checkpoint::CheckSavable({workload.training.state.begin(), workload.training.state.end()}),
      job.location()));
  ASSIGN_OR_RETURN(workload.inference, BuildModel(job, fields, Mode::kInference));

  ASSIGN_OR_RETURN(workload.evaluation_data, data::OpenEvaluation(job.data(), job.seed()));
  RETURN_IF_ERROR(CheckKeepBest(job, workload.evaluation_data != nullptr));
  if (workload.evaluation_data == nullptr) return workload;
  const std::string trained = FieldsText(*workload.training_data);
  if (const std::string evaluated = FieldsText(*workload.evaluation_data); evaluated != trained) {
    return BadInput("{}: the evaluation data has {}, but the training data has {}",
                    job.data().location(), evaluated, trained);
  }
  RETURN_IF_ERROR(CheckLabels(model, *workload.evaluation_data));
  return workload;
}

}  // namespace oarlock::graph
