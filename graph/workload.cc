#include "graph/workload.h"

namespace oarlock::graph {
namespace {

std::string FieldsText(const data::Dataset& dataset) {
  std::string text;
  for (const data::Field& field : dataset.fields()) {
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", field.name, ShapeText(field.shape));
  }
  return text;
}

}  // namespace

StatusOr<Workload> OpenWorkload(const proto::Job& job) {
  Workload workload;
  ASSIGN_OR_RETURN(workload.training_data, data::OpenTraining(job.data(), job.seed()));
  const std::vector<data::Field>& fields = workload.training_data->fields();
  ASSIGN_OR_RETURN(const Model model, BuildModel(job, fields, Mode::kTraining));
  RETURN_IF_ERROR(CheckLabels(model, *workload.training_data));
  workload.training = MakeTrainingProgram(model);
  ASSIGN_OR_RETURN(workload.inference, BuildModel(job, fields, Mode::kInference));

  ASSIGN_OR_RETURN(workload.evaluation_data, data::OpenEvaluation(job.data(), job.seed()));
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
