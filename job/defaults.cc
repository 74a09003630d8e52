#include "job/defaults.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <map>

#include "job/schema.h"

namespace oarlock::job {
namespace {

using Kind = Node::Kind;

// Each rule is a YAML map from keys to their defaults. A key with no value may be left out, and
// one whose value is `required` may not.
using Rules = std::map<std::string, std::string>;

const Rules kOptimizers = {
    {"sgd", "lr: 1e-3, weight_decay: 0, momentum, nesterov"},
    {"adam", "lr: 1e-3, weight_decay: 0, betas: [0.9, 0.999], eps: 1e-8"},
    {"adamw", "lr: 1e-3, weight_decay: 0.01, betas: [0.9, 0.999], eps: 1e-8"},
    {"adagrad", "lr: 1e-2, weight_decay: 0, eps: 1e-10, initial_accumulator_value"},
    {"rowwise_adagrad", "lr: 1e-2, weight_decay: 0, eps: 1e-10, initial_accumulator_value"},
    {"ftrl", "lr: 0.1, l1, l2, beta: 1e-3"},
    {"rmsprop", "lr: 1e-2, weight_decay: 0, alpha: 0.99, eps: 1e-8, momentum"},
};

const Rules kSchedules = {
    {"constant", ""},
    {"step", "step_size: required, gamma: 0.1"},
    {"exponential", "gamma: required, step_size: 1"},
    {"cosine", "min_lr, total_steps"},
};

struct FormatRules {
  std::string data;
  std::string source;
  std::string input;
  // The name of the input that is there without being listed.
  std::string implied;
};

const std::string kFileKeys = "train: required, eval";

const std::map<std::string, FormatRules> kFormats = {
    {"csv",
     {kFileKeys + ", inputs: required, header, separator, decimal, skip_lines, na_values",
      "header, separator", "columns: required, missing, transform"}},
    {"idx", {kFileKeys + ", inputs: {}", "labels", "", "image"}},
    {"cifar", {kFileKeys + ", inputs: {}", "", "", "image"}},
    {"npy",
     {kFileKeys + ", inputs: {features: {}, label: {}}", "labels", "columns, missing, transform"}},
    {"synthetic", {"inputs: required, examples: required, eval_examples", "", "classes"}},
};

Node ParseRules(const std::string& rules) {
  StatusOr<Node> parsed = ParseArgument("{" + rules + "}", "");
  OARLOCK_CHECK(parsed.ok());
  return *std::move(parsed);
}

void SetPlace(Node& node, const std::string& place) {
  node.place = place;
  for (Node& child : node.children) SetPlace(child, place);
}

// `what` names the section in messages. An empty list is as good as none.
Status Fill(Node& section, const std::string& rules, std::string_view what) {
  for (Node& rule : ParseRules(rules).children) {
    const Node* given = section.Find(rule.key);
    if (rule.text == "required") {
      if (given == nullptr || (given->kind == Kind::kList && given->children.empty())) {
        return BadInput("{}: {} needs '{}'", (given ? *given : section).place, what, rule.key);
      }
    } else if (given == nullptr && rule.kind != Kind::kNull) {
      SetPlace(rule, section.place);
      section.children.push_back(std::move(rule));
    }
  }
  return OkStatus();
}

// Also refuses the keys that neither set of rules lists.
Status FillOnly(Node& section, const std::string& common, const std::string& own,
                std::string_view what) {
  const std::string rules = own.empty() ? common : common + ", " + own;
  const Node allowed = ParseRules(rules);
  for (const Node& entry : section.children) {
    if (allowed.Find(entry.key) == nullptr) {
      return BadInput("{}: {} does not use '{}'; it takes: {}", entry.place, what, entry.key,
                      absl::StrJoin(allowed.Keys(), ", "));
    }
  }
  return Fill(section, rules, what);
}

std::string TextOf(const Node& section, std::string_view key) {
  const Node* entry = section.Find(key);
  return entry != nullptr ? entry->text : "";
}

double NumberOf(const Node& section, std::string_view key) {
  double value = 0;
  return absl::SimpleAtod(TextOf(section, key), &value) ? value : 0;
}

// Takes what `section` lacks from `parent`, unless it names another type.
void Inherit(Node& section, const Node* parent) {
  if (parent == nullptr) return;
  if (section.Find("type") && TextOf(section, "type") != TextOf(*parent, "type")) return;
  for (const Node& entry : parent->children) {
    if (entry.key != "clip_norm" && !section.Find(entry.key)) section.children.push_back(entry);
  }
}

Status CompleteSchedule(Node& schedule, const Node* parent) {
  Inherit(schedule, parent);
  RETURN_IF_ERROR(Fill(schedule, "type: constant", "the schedule"));
  const std::string type = TextOf(schedule, "type");
  RETURN_IF_ERROR(FillOnly(schedule, "type, warmup_steps", kSchedules.at(type),
                           fmt::format("the {} schedule", type)));
  const Node* total = schedule.Find("total_steps");
  if (total && NumberOf(schedule, "total_steps") <= NumberOf(schedule, "warmup_steps")) {
    return BadInput("{}: 'total_steps' must be above 'warmup_steps', which it includes",
                    total->place);
  }
  return OkStatus();
}

// `parent` is the job's optimizer where this one is a layer's.
Status CompleteOptimizer(Node& optimizer, const Node* parent) {
  if (const Node* clip = optimizer.Find("clip_norm"); clip && parent) {
    return BadInput("{}: 'clip_norm' bounds the whole gradient; set it in the job's optimizer",
                    clip->place);
  }
  Inherit(optimizer, parent);
  RETURN_IF_ERROR(Fill(optimizer, "type: required, schedule: {}", "the optimizer"));
  const std::string type = TextOf(optimizer, "type");
  RETURN_IF_ERROR(FillOnly(optimizer, "type, schedule, clip_norm", kOptimizers.at(type),
                           fmt::format("the {} optimizer", type)));
  if (const Node* betas = optimizer.Find("betas"); betas && betas->children.size() != 2) {
    return BadInput("{}: 'betas' must be two numbers, such as [0.9, 0.999]", betas->place);
  }
  if (ParseFlag(TextOf(optimizer, "nesterov")) == true && NumberOf(optimizer, "momentum") == 0) {
    return BadInput("{}: 'nesterov' needs a 'momentum' above 0", optimizer.Find("nesterov")->place);
  }
  return CompleteSchedule(*optimizer.Find("schedule"), parent ? parent->Find("schedule") : nullptr);
}

Status CompleteLayers(Node* layers, const Node& job_optimizer) {
  if (layers == nullptr) return OkStatus();
  for (Node& layer : layers->children) {
    if (layer.Find("op") == nullptr) return BadInput("{}: a layer needs 'op'", layer.place);
    if (Node* optimizer = layer.Find("optimizer")) {
      RETURN_IF_ERROR(CompleteOptimizer(*optimizer, &job_optimizer));
    }
    RETURN_IF_ERROR(CompleteLayers(layer.Find("layers"), job_optimizer));
    RETURN_IF_ERROR(CompleteLayers(layer.Find("shortcut"), job_optimizer));
  }
  return OkStatus();
}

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

Status CompleteInputs(Node& inputs, const FormatRules& rules, const std::string& format) {
  if (!rules.implied.empty()) {
    if (std::ranges::all_of(inputs.children, IsLabel)) {
      RETURN_IF_ERROR(Fill(inputs, rules.implied + ": {}", ""));
    }
    if (std::ranges::none_of(inputs.children, IsLabel)) {
      RETURN_IF_ERROR(Fill(inputs, "label: {}", ""));
    }
  }
  if (std::ranges::all_of(inputs.children, IsLabel)) {
    return BadInput("{}: 'inputs' needs one that is not a label", inputs.place);
  }
  for (Node& input : inputs.children) {
    if (input.key.empty()) return BadInput("{}: an input needs a name", input.place);
    RETURN_IF_ERROR(FillOnly(
        input,
        IsLabel(input) ? "type: label, shape, mean, std" : "type, shape, mean, std, crop, flip",
        rules.input, fmt::format("the {} input '{}'", format, input.key)));
  }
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
  RETURN_IF_ERROR(CompleteInputs(*data.Find("inputs"), rules, format));
  return format == "npy" ? CheckNpyLabels(data) : OkStatus();
}

Status CompleteInitFrom(Node* init_from) {
  if (init_from == nullptr) return OkStatus();
  RETURN_IF_ERROR(Fill(*init_from, "path: required, rename: []", "'init_from'"));
  for (Node& rule : init_from->Find("rename")->children) {
    RETURN_IF_ERROR(Fill(rule, "from: required, to: required", "an entry of 'rename'"));
    const auto stars = std::ranges::count(TextOf(rule, "from"), '*');
    if (stars > 1 || stars != std::ranges::count(TextOf(rule, "to"), '*')) {
      return BadInput("{}: 'from' and 'to' must have one * each, or none", rule.place);
    }
  }
  return OkStatus();
}

}  // namespace

Status Complete(Node& job) {
  RETURN_IF_ERROR(Fill(job,
                       "data: required, model: required, loss: required, optimizer: required, "
                       "train: {}, checkpoint: {}",
                       "the job"));
  RETURN_IF_ERROR(CompleteData(*job.Find("data")));
  RETURN_IF_ERROR(CompleteOptimizer(*job.Find("optimizer"), nullptr));
  RETURN_IF_ERROR(CompleteLayers(job.Find("model"), *job.Find("optimizer")));
  for (Node& loss : job.Find("loss")->children) {
    RETURN_IF_ERROR(Fill(loss, "op: required, weight: 1", "a loss"));
  }
  RETURN_IF_ERROR(
      Fill(*job.Find("train"), "batch_size: required, epochs: 1, log_every: 100", "'train'"));
  RETURN_IF_ERROR(CompleteInitFrom(job.Find("train")->Find("init_from")));
  Node& checkpoint = *job.Find("checkpoint");
  return Fill(checkpoint,
              checkpoint.Find("every_steps") ? "keep: 3" : "keep: 3, every_seconds: 300",
              "'checkpoint'");
}

}  // namespace oarlock::job
