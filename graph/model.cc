#include "graph/model.h"

#include <algorithm>

#include "base/suggest.h"
#include "checkpoint/writer.h"
#include "graph/autodiff.h"
#include "graph/network.h"
#include "graph/passes.h"

namespace oarlock::graph {
namespace {

// Labels are float32, which counts exactly only so far.
constexpr int64_t kMostClasses = int64_t{1} << 24;

std::string AsRows(Builder& builder, const std::string& variable) {
  return builder.Reshape(variable, {-1, ElementCount(builder.shape(variable), 1)});
}

StatusOr<std::string> FindLabel(const proto::Loss& loss, const std::vector<data::Field>& fields) {
  Names all;
  Names labels;
  for (const data::Field& field : fields) {
    all.push_back(field.name);
    if (field.is_label) labels.push_back(field.name);
  }
  if (loss.label().empty()) {
    if (labels.size() == 1) return labels[0];
    return BadInput("needs 'label', since the data has {} labels", labels.size());
  }
  // An autoencoder's target is an ordinary input.
  const Names& allowed = loss.op() == proto::Loss::MSE ? all : labels;
  if (std::ranges::count(allowed, loss.label()) > 0) return loss.label();
  return BadInput("'{}' is not an input with 'type: label'{}", loss.label(),
                  Suggestion(loss.label(), allowed));
}

// Each example's loss, [batch, 1]: the mean over its columns, times the weight.
StatusOr<std::string> AddLoss(Builder& builder, const Objective& objective, double weight) {
  const char* type = objective.op == proto::Loss::SOFTMAX_CROSS_ENTROPY   ? "softmax_cross_entropy"
                     : objective.op == proto::Loss::SIGMOID_CROSS_ENTROPY ? "sigmoid_cross_entropy"
                                                                          : "squared_error";
  ASSIGN_OR_RETURN(std::string loss,
                   builder.Apply(type, {objective.output, AsRows(builder, objective.label)}));
  if (builder.shape(loss)[1] > 1) {
    loss = builder.Emit("reduce", {loss}, {{"function", "mean"}, {"begin", 1}, {"end", 2}});
  }
  if (weight == 1) return loss;
  return builder.Emit("broadcast", {loss}, {{"shape", Shape{-1, 1}}, {"scale", weight}});
}

Status AddObjective(Builder& builder, const proto::Loss& loss, const Value& value,
                    const std::vector<data::Field>& fields, Labels labels, Model& model) {
  const Shape shape = UserShape(builder, value);
  Objective& objective = model.objectives.emplace_back(
      loss.op(), AsRows(builder, UserLayout(builder, value)), ElementCount(shape, 1));
  if (loss.op() == proto::Loss::SOFTMAX_CROSS_ENTROPY &&
      (shape.size() != 2 || shape[1] < 2 || shape[1] > kMostClasses)) {
    return BadInput("softmax_cross_entropy takes [batch, classes], with 2 to 2^24 classes, not {}",
                    ShapeText(shape));
  }
  if (labels == Labels::kAbsent) return OkStatus();
  ASSIGN_OR_RETURN(objective.label, FindLabel(loss, fields));
  ASSIGN_OR_RETURN(const std::string term, AddLoss(builder, objective, loss.weight()));
  model.loss = model.loss.empty() ? term : builder.Emit("add", {model.loss, term});
  return OkStatus();
}

// Metrics judge the first loss's output.
Status CheckMetrics(const proto::Job& job, const Objective& objective) {
  const bool softmax = objective.op == proto::Loss::SOFTMAX_CROSS_ENTROPY;
  const bool sigmoid = objective.op == proto::Loss::SIGMOID_CROSS_ENTROPY;
  for (const int metric : job.metrics()) {
    if (metric == proto::ACCURACY && !softmax && !sigmoid) {
      return BadInput("the metric accuracy needs a cross-entropy loss");
    }
    if (metric == proto::AUC && !sigmoid && !(softmax && objective.columns == 2)) {
      return BadInput("the metric auc needs sigmoid_cross_entropy, or two classes");
    }
    if (metric == proto::RMSE && softmax) {
      return BadInput("the metric rmse needs mse or sigmoid_cross_entropy");
    }
  }
  return OkStatus();
}

}  // namespace

StatusOr<Model> BuildModel(const proto::Job& job, const std::vector<data::Field>& fields, Mode mode,
                           Labels labels) {
  Builder builder;
  Network network(builder, job, mode);
  for (const data::Field& field : fields) {
    RETURN_IF_ERROR(WithContext(network.AddInput(field.name, field.shape, field.is_label),
                                fmt::format("{}: input '{}'", job.data().location(), field.name)));
  }
  ASSIGN_OR_RETURN(const Value last, network.AddLayers());

  Model model = {.moments = network.moments()};
  for (const NamedValue& named : network.values()) {
    builder.SetScope(named.name);
    model.layers.push_back(
        {named.name, named.op, UserLayout(builder, named.value), UserShape(builder, named.value)});
  }
  builder.SetScope("loss");
  if (job.loss().empty()) return BadInput("{}: the job has no loss", job.location());
  for (const proto::Loss& loss : job.loss()) {
    const StatusOr<Value> value = loss.in().empty() ? last : network.Find(loss.in());
    if (!value.ok())
      return BadInput("{}: loss: takes {}", loss.location(), MessageOf(value.status()));
    RETURN_IF_ERROR(WithContext(AddObjective(builder, loss, *value, fields, labels, model),
                                loss.location() + ": loss"));
  }
  RETURN_IF_ERROR(WithContext(CheckMetrics(job, model.objectives[0]), job.loss(0).location()));
  model.program = std::move(builder).program();
  return model;
}

Status CheckLabels(const Model& model, data::Dataset& dataset) {
  for (const Objective& objective : model.objectives) {
    if (objective.op == proto::Loss::SOFTMAX_CROSS_ENTROPY) {
      RETURN_IF_ERROR(dataset.RequireClasses(objective.label, objective.columns));
    } else if (objective.op == proto::Loss::SIGMOID_CROSS_ENTROPY) {
      RETURN_IF_ERROR(dataset.RequireBinary(objective.label));
    }
  }
  return OkStatus();
}

void MakeConstant(proto::Variable& variable) {
  variable.clear_optimizer();
  variable.clear_slots();
  variable.clear_tracking();
}

TrainingProgram MakeTrainingProgram(const Model& model) {
  Builder builder(Fuse(model.program, {model.loss}));
  Names trained;
  for (const proto::Variable& variable : builder.program().variables()) {
    if (variable.has_optimizer()) trained.push_back(variable.name());
  }
  builder.SetScope("d(loss)");
  const std::string seed = builder.Emit("fill", {}, {{"shape", Shape{-1, 1}}, {"value", 1.0}});
  const Names gradients = Differentiate(builder, model.loss, seed, trained);

  TrainingProgram training = {.loss = model.loss};
  for (size_t i = 0; i < trained.size(); ++i) {
    if (!gradients[i].empty()) training.contributions[trained[i]] = gradients[i];
  }
  for (const auto& [statistic, moments] : model.moments) {
    if (builder.Find(moments) != nullptr) training.contributions[statistic] = moments;
  }
  Names fetches = {model.loss};
  for (const auto& [variable, contribution] : training.contributions) {
    fetches.push_back(contribution);
  }
  training.program = Prune(builder.program(), fetches);

  for (proto::Variable variable : model.program.variables()) {
    if (!checkpoint::IsSaved(variable)) continue;
    if (!training.contributions.contains(variable.name())) MakeConstant(variable);
    training.state.push_back(std::move(variable));
  }
  return training;
}

}  // namespace oarlock::graph
