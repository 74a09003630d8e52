#include "trainer/predictions.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <fmt/compile.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <mutex>

#include "base/log.h"
#include "base/suggest.h"

namespace oarlock::trainer {
namespace {

// The shortest text that reads back as the same float, and a comma.
void AppendCell(float value, fmt::memory_buffer& text) {
  fmt::format_to(fmt::appender(text), FMT_COMPILE("{},"), value);
}

// The user's text as one cell, which a spreadsheet will not take for a formula.
std::string AsText(std::string cell) {
  if (double number = 0; cell.find_first_of("=+-@\t\r") == 0 && !absl::SimpleAtod(cell, &number)) {
    static std::once_flag warned;
    std::call_once(warned, [&] {
      LogWarning("cells such as {:.40} gain a leading ', so that no spreadsheet runs them", cell);
    });
    cell.insert(0, "'");
  }
  if (cell.find_first_of(",\"\r\n") == std::string::npos) return cell;
  return "\"" + absl::StrReplaceAll(cell, {{"\"", "\"\""}}) + "\"";
}

void AppendClasses(std::span<const float> scores, fmt::memory_buffer& text) {
  const auto best = std::ranges::max_element(scores);
  fmt::format_to(fmt::appender(text), FMT_COMPILE("{},"), best - scores.begin());
  double total = 0;
  for (const float score : scores) total += std::exp(score - *best);
  for (const float score : scores) AppendCell(std::exp(score - *best) / total, text);
}

}  // namespace

StatusOr<PredictionTable> PredictionTable::Create(const graph::Model& model,
                                                  const graph::Names& layers,
                                                  std::unique_ptr<data::CarriedColumns> carried) {
  PredictionTable table;
  table.carried_ = std::move(carried);
  graph::Names known;
  for (const graph::LayerOutput& layer : model.layers) {
    if (layer.op != "input") known.push_back(layer.name);
  }
  for (const std::string& name : layers) {
    if (std::ranges::count(known, name) == 0) {
      return BadInput("--fetch: there is no layer '{}'{}", name, Suggestion(name, known));
    }
    const auto layer = std::ranges::find(model.layers, name, &graph::LayerOutput::name);
    table.groups_.push_back({name, layer->variable, ElementCount(layer->shape, 1)});
  }
  for (size_t i = 0; layers.empty() && i < model.objectives.size(); ++i) {
    const graph::Objective& objective = model.objectives[i];
    table.groups_.push_back({model.objectives.size() > 1 ? fmt::format("loss{}_", i) : "",
                             objective.output, objective.columns, objective.op});
  }
  return table;
}

graph::Names PredictionTable::fetches() const {
  graph::Names names;
  for (const Group& group : groups_) names.push_back(group.variable);
  return names;
}

std::string PredictionTable::Header() const {
  graph::Names columns;
  if (carried_ != nullptr)
    std::ranges::transform(carried_->names(), std::back_inserter(columns), AsText);
  for (const Group& group : groups_) {
    std::string stem = group.prefix;
    if (group.meaning == proto::Loss::SOFTMAX_CROSS_ENTROPY) columns.push_back(stem + "class");
    if (group.meaning) stem += group.meaning == proto::Loss::MSE ? "prediction" : "probability";
    for (int64_t column = 0; column < group.width; ++column) {
      columns.push_back(group.width == 1 ? stem : fmt::format("{}_{}", stem, column));
    }
  }
  return fmt::format("{}\n", fmt::join(columns, ","));
}

StatusOr<std::string> PredictionTable::Rows(Inference& inference) {
  std::vector<std::span<const float>> outputs;
  for (const Group& group : groups_) {
    ASSIGN_OR_RETURN(outputs.emplace_back(), inference.Fetch(group.variable));
  }
  fmt::memory_buffer text;
  std::vector<std::string> cells;
  for (size_t row = 0; row < outputs[0].size() / groups_[0].width; ++row) {
    if (carried_ != nullptr) RETURN_IF_ERROR(carried_->Next(cells));
    for (const std::string& cell : cells) text.append(AsText(cell) + ",");
    for (size_t index = 0; index < groups_.size(); ++index) {
      const Group& group = groups_[index];
      const std::span<const float> values = outputs[index].subspan(row * group.width, group.width);
      if (group.meaning == proto::Loss::SOFTMAX_CROSS_ENTROPY) {
        AppendClasses(values, text);
        continue;
      }
      const bool logit = group.meaning == proto::Loss::SIGMOID_CROSS_ENTROPY;
      for (const float value : values) AppendCell(logit ? 1 / (1 + std::exp(-value)) : value, text);
    }
    text[text.size() - 1] = '\n';
  }
  return fmt::to_string(text);
}

}  // namespace oarlock::trainer
