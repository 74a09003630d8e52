#include "job/data_defaults.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "job/rules.h"

namespace oarlock::job {
namespace {

struct FormatRules {
  std::string data;
  std::string source;
  // For each type of input that the format has.
  std::map<std::string, std::string> inputs;
  // The input that is there without being listed.
  std::string implied;
};

const std::string kFileKeys = "train: required, eval";
const std::string kNumberKeys = "shape, mean, std, crop, flip";
const std::string kLabelKeys = "shape, mean, std";
const std::string kCellKeys = ", columns: required, missing, transform";
const std::string kTextLabelKeys = ", positive, negative, class_names";
const std::string kSyntheticIdKeys = "shape, classes: required, zipf";

const std::map<std::string, FormatRules> kFormats = {
    {"csv",
     {kFileKeys + ", inputs: required, header, names, separator, decimal, skip_lines, na_values",
      "header, separator",
      {{"number", kNumberKeys + kCellKeys},
       {"label", kLabelKeys + kCellKeys + kTextLabelKeys},
       {"id", "columns, namespace, split, weights, boundaries, transform, cross"},
       {"raw_id", "columns: required, split, weights"}}}},
    {"libsvm",
     {kFileKeys + ", inputs: {}, skip_lines",
      "",
      {{"label", "columns: [label], transform" + kTextLabelKeys},
       {"raw_id", "columns: [features]"}},
      "features"}},
    {"slots",
     {kFileKeys + ", inputs: required, style: required, names, skip_lines, na_values",
      "",
      {{"number", kNumberKeys + kCellKeys},
       {"label", kLabelKeys + kCellKeys + kTextLabelKeys},
       {"id", "columns: required, namespace, boundaries, transform"},
       {"raw_id", "columns: required"}}}},
    {"idx",
     {kFileKeys + ", inputs: {}",
      "labels",
      {{"number", kNumberKeys}, {"label", kLabelKeys}},
      "image"}},
    {"cifar",
     {kFileKeys + ", inputs: {}", "", {{"number", kNumberKeys}, {"label", kLabelKeys}}, "image"}},
    {"npy",
     {kFileKeys + ", inputs: {features: {}, label: {}}",
      "labels",
      {{"number", kNumberKeys + ", columns, missing, transform"},
       {"label", kLabelKeys + ", columns, missing, transform"}}}},
    {"synthetic",
     {"inputs: required, examples: required, eval_examples",
      "",
      {{"number", kNumberKeys + ", classes"},
       {"label", kLabelKeys + ", classes, rate"},
       {"id", kSyntheticIdKeys},
       {"raw_id", kSyntheticIdKeys}}}},
};

Status CompleteSeparator(Node& section) {
  Node* separator = section.Find("separator");
  if (separator == nullptr) return OkStatus();
  std::string& text = separator->text;
  if (text == "tab" || text == "\\t") text = "\t";
  if (text.size() == 1 && !absl::ascii_isalnum(text[0]) &&
      text.find_first_of("\"\r\n.+-") == std::string::npos) {
    return OkStatus();
  }
  return BadInput(
      "{}: 'separator' must be 'tab' or one character that is no part of a number, not {}",
      separator->place, separator->Describe());
}

bool IsLabel(const Node& input) {
  return input.Find("type") ? TextOf(input, "type") == "label" : input.key == "label";
}

// The items of a list; none where the key is absent.
std::span<const Node> ItemsOf(const Node& section, std::string_view key) {
  const Node* list = section.Find(key);
  return list != nullptr ? std::span(list->children) : std::span<const Node>();
}

Status CheckApart(const Node& input) {
  for (const auto& [key, other] : {std::pair("cross", "split"),
                                   {"cross", "weights"},
                                   {"class_names", "positive"},
                                   {"class_names", "negative"},
                                   {"class_names", "transform"},
                                   {"positive", "transform"},
                                   {"rate", "classes"}}) {
    if (input.Find(key) && input.Find(other)) {
      return BadInput("{}: input '{}' cannot have both '{}' and '{}'", input.Find(other)->place,
                      input.key, key, other);
    }
  }
  return OkStatus();
}

Status CheckTransforms(const Node& input) {
  const std::string type = TextOf(input, "type");
  bool standardized = false;
  bool logged = false;
  for (const Node& transform : ItemsOf(input, "transform")) {
    if (transform.text == "none") continue;
    const bool log = transform.text == "log1p";
    if (standardized || (log && logged)) {
      return BadInput("{}: 'transform' is log1p, standardize or [log1p, standardize]",
                      transform.place);
    }
    (log ? logged : standardized) = true;
    if (type == "id" && (!log || ItemsOf(input, "boundaries").empty())) {
      return BadInput("{}: the only transform of ids is log1p, before 'boundaries'",
                      transform.place);
    }
    if (standardized && (type == "label" || input.Find("mean") || input.Find("std"))) {
      return BadInput("{}: 'standardize' is not for a label, or an input with 'mean' or 'std'",
                      transform.place);
    }
  }
  return OkStatus();
}

Status CheckTextLabels(const Node& input) {
  if (ItemsOf(input, "positive").empty() != ItemsOf(input, "negative").empty()) {
    return BadInput(
        "{}: input '{}' needs both 'positive' and 'negative', so that a misspelt label "
        "is found",
        input.place, input.key);
  }
  std::set<std::string> seen;
  for (const char* key : {"positive", "negative", "class_names"}) {
    for (const Node& label : ItemsOf(input, key)) {
      if (seen.insert(label.text).second) continue;
      return BadInput("{}: the label {} is listed twice", label.place, label.Describe());
    }
  }
  return OkStatus();
}

Status CheckIds(const Node& input) {
  for (const char* key : {"split", "weights"}) {
    if (const Node* mark = input.Find(key); mark && mark->text.size() != 1) {
      return BadInput("{}: '{}' must be one character, not {}", mark->place, key, mark->Describe());
    }
  }
  if (input.Find("split") && TextOf(input, "split") == TextOf(input, "weights")) {
    return BadInput("{}: 'split' and 'weights' must differ", input.Find("weights")->place);
  }
  float last = -INFINITY;
  for (const Node& boundary : ItemsOf(input, "boundaries")) {
    float value = 0;
    if (!absl::SimpleAtof(boundary.text, &value) || value <= std::exchange(last, value)) {
      return BadInput("{}: 'boundaries' must rise, but {} does not", boundary.place, boundary.text);
    }
  }
  for (const Node& cross : ItemsOf(input, "cross")) {
    if (ItemsOf(cross, "columns").size() >= 2) continue;
    return BadInput("{}: 'cross' is a list of lists of two or more columns, such as [[a, b]]",
                    cross.place);
  }
  return OkStatus();
}

Status CompleteInput(Node& input, const FormatRules& rules, const std::string& format) {
  if (input.key.empty()) return BadInput("{}: an input needs a name", input.place);
  const char* usual = format == "libsvm" ? "type: raw_id" : "type: number";
  RETURN_IF_ERROR(Fill(input, IsLabel(input) ? "type: label" : usual, ""));
  const std::string type = TextOf(input, "type");
  if (!rules.inputs.contains(type)) {
    return BadInput("{}: {} data has no inputs of type '{}'", input.Find("type")->place, format,
                    type);
  }
  const std::string what = fmt::format("the {} input '{}' of type {}", format, input.key, type);
  RETURN_IF_ERROR(FillOnly(input, "type", rules.inputs.at(type), what));
  if (format == "csv" && (ItemsOf(input, "cross").empty() || input.Find("boundaries"))) {
    RETURN_IF_ERROR(Fill(input, "columns: required", what));
  }
  for (const auto check : {CheckApart, CheckTransforms, CheckTextLabels, CheckIds}) {
    RETURN_IF_ERROR(check(input));
  }
  return OkStatus();
}

Status CompleteInputs(Node& inputs, const FormatRules& rules, const std::string& format) {
  if (!rules.implied.empty()) {
    const auto is_other = [](const Node& input) {
      return IsLabel(input) ||
             std::ranges::count(ItemsOf(input, "columns"), "qid", &Node::text) > 0;
    };
    if (std::ranges::all_of(inputs.children, is_other)) {
      RETURN_IF_ERROR(Fill(inputs, rules.implied + ": {}", ""));
    }
    if (std::ranges::none_of(inputs.children, IsLabel)) {
      RETURN_IF_ERROR(Fill(inputs, "label: {}", ""));
    }
  }
  if (std::ranges::all_of(inputs.children, IsLabel)) {
    return BadInput("{}: 'inputs' needs one that is not a label", inputs.place);
  }
  for (Node& input : inputs.children) RETURN_IF_ERROR(CompleteInput(input, rules, format));
  return OkStatus();
}

// An input with no columns takes a whole row, which must not be one that mixes in the labels.
Status CheckNpyLabels(Node& data) {
  const bool apart = data.Find("train")->Find("labels") != nullptr;
  if (const Node* eval = data.Find("eval"); eval && apart != (eval->Find("labels") != nullptr)) {
    return BadInput("{}: 'train' and 'eval' must both have 'labels', or neither", eval->place);
  }
  std::vector<Node>& inputs = data.Find("inputs")->children;
  if (apart || std::ranges::none_of(inputs, IsLabel)) return OkStatus();
  for (Node& input : inputs) {
    RETURN_IF_ERROR(Fill(input, "columns: required",
                         fmt::format("as 'train' has no 'labels' file, input '{}'", input.key)));
  }
  return OkStatus();
}

}  // namespace

Status CompleteData(Node& data) {
  RETURN_IF_ERROR(Fill(data, "format: required", "'data'"));
  const std::string format = TextOf(data, "format");
  const FormatRules& rules = kFormats.at(format);
  RETURN_IF_ERROR(
      FillOnly(data, "format, shuffle: true, holdout, cache", rules.data, format + " data"));
  RETURN_IF_ERROR(CompleteSeparator(data));
  for (const char* key : {"train", "eval"}) {
    if (Node* source = data.Find(key)) {
      RETURN_IF_ERROR(FillOnly(*source, "files: required", rules.source,
                               fmt::format("'{}' of {} data", key, format)));
      RETURN_IF_ERROR(CompleteSeparator(*source));
    }
  }
  const Node* eval = data.Find("eval");
  if (NumberOf(data, "holdout") > 0 && (eval || NumberOf(data, "eval_examples") > 0)) {
    return BadInput("{}: 'holdout' takes the place of '{}'; remove one (--set data.holdout=null)",
                    data.Find("holdout")->place, eval ? "eval" : "eval_examples");
  }
  if (const Node* mark = data.Find("decimal"); mark && mark->text != "." && mark->text != ",") {
    return BadInput("{}: 'decimal' must be '.' or ',', not {}", mark->place, mark->Describe());
  }
  if (const Node* style = data.Find("style"); style && style->text != "slot:value" &&
                                              style->text != "value:slot" &&
                                              style->text != "counted") {
    return BadInput("{}: 'style' must be 'slot:value', 'value:slot' or 'counted', not {}",
                    style->place, style->Describe());
  }
  RETURN_IF_ERROR(CompleteInputs(*data.Find("inputs"), rules, format));
  return format == "npy" ? CheckNpyLabels(data) : OkStatus();
}

}  // namespace oarlock::job
