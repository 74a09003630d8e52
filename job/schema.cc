#include "job/schema.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <map>
#include <set>

#include "base/storage.h"
#include "base/suggest.h"

namespace oarlock::job {
namespace {

using Kind = Node::Kind;
using google::protobuf::Message;
using MessageType = google::protobuf::Descriptor;

// The key that a bare value stands for: `optimizer: adam` is `optimizer: {type: adam}`.
const std::map<std::string, std::string> kShortForms = {
    {"Layer", "op"},     {"Loss", "op"},       {"Optimizer", "type"}, {"Schedule", "type"},
    {"Source", "files"}, {"InitFrom", "path"}, {"Cross", "columns"},
};

const std::set<std::string> kPaths = {"Data.cache", "Source.files", "Source.labels",
                                      "InitFrom.path"};

struct Range {
  double least = 0;
  double greatest = std::numeric_limits<float>::max();
  bool excludes_least = false;
  bool excludes_greatest = false;
};

constexpr double kMostFloat = Range().greatest;
// Leaves room to multiply a count of steps by a batch.
constexpr double kMostCount = 1e11;
constexpr Range kPositive{.excludes_least = true};

// Any other number is at least zero.
const std::map<std::string, Range> kRanges = {
    {"CheckpointPolicy.every_seconds", {0, 1e9}},
    {"CheckpointPolicy.keep", {1, 1e9}},
    {"Data.examples", {1, kMostCount}},
    {"Data.holdout", {0, 1, false, true}},
    {"Input.boundaries", {-kMostFloat, kMostFloat}},
    {"Input.classes", {1, 1 << 24}},
    {"Input.crop", {0, 1 << 12}},
    {"Input.mean", {-kMostFloat, kMostFloat}},
    {"Input.missing", {-kMostFloat, kMostFloat}},
    {"Input.rate", {0, 1}},
    {"Input.shape", {1, 1 << 26}},
    {"Input.std", {1e-30, kMostFloat}},
    {"Input.zipf", {0, 16}},
    {"Optimizer.alpha", {0, 1}},
    {"Optimizer.betas", {0, 1, false, true}},
    {"Schedule.gamma", kPositive},
    {"Schedule.step_size", {1, kMostCount}},
    {"Schedule.total_steps", {1, kMostCount}},
    {"Train.batch_size", {1, 1 << 24}},
    {"Train.epochs", {1, 1e6}},
    {"Train.log_every", {1, kMostCount}},
    {"Train.micro_batches", {1, 1024}},
    {"Train.threads", {1, 1024}},
};

std::string NameOf(const Field& field) {
  return field.containing_type()->name() + "." + field.name();
}

Range RangeOf(const Field& field) {
  if (const auto found = kRanges.find(NameOf(field)); found != kRanges.end()) return found->second;
  if (field.cpp_type() == Field::CPPTYPE_INT32) return {0, std::numeric_limits<int32_t>::max()};
  return field.cpp_type() == Field::CPPTYPE_INT64 ? Range{0, kMostCount} : Range{};
}

bool IsLayer(const MessageType& type) { return &type == proto::Layer::descriptor(); }
bool IsInputs(const Field& field) { return field.message_type() == proto::Input::descriptor(); }

const Field* FindKey(const MessageType& type, const std::string& key) {
  const Field* field = type.FindFieldByName(key);
  return field != nullptr && IsKey(*field) ? field : nullptr;
}

Status Expected(const Node& node, std::string_view key, std::string_view wanted) {
  return BadInput("{}: '{}' must be {}, not {}", node.place, key, wanted, node.Describe());
}

Status UnknownKey(const Node& entry, std::string_view section,
                  const std::vector<std::string>& valid) {
  return BadInput("{}: '{}' has no key '{}'{}", entry.place, section, entry.key,
                  Suggestion(entry.key, valid));
}

// In a map with keys of the user's choosing, only a key that is there can be removed.
Status CheckRemoval(const Node& map, const Node& entry, std::string_view section) {
  if (entry.kind != Kind::kNull || !entry.from_command_line) return OkStatus();
  std::vector<std::string> others = map.Keys();
  std::erase(others, entry.key);
  return UnknownKey(entry, section, others);
}

Status CanonicalizeMessage(Node& node, const MessageType& type, const std::string& section);

// `classes` is a count, or else a list of names, which has a field of its own.
void MoveClassNames(Node& input) {
  const Node* classes = input.Find("classes");
  if (classes == nullptr || classes->kind != Kind::kList) return;
  std::erase_if(input.children, [](const Node& entry) { return entry.key == "class_names"; });
  input.Find("classes")->key = "class_names";
}

Status CanonicalizeField(Node& node, const Field& field) {
  const MessageType* type = field.message_type();
  if (!field.is_repeated()) {
    return type != nullptr ? CanonicalizeMessage(node, *type, field.name()) : OkStatus();
  }
  if (IsInputs(field)) {
    if (node.kind != Kind::kMap) return Expected(node, field.name(), "a map from names to inputs");
    for (Node& input : node.children) {
      RETURN_IF_ERROR(CheckRemoval(node, input, field.name()));
      if (input.kind == Kind::kNull) input.kind = Kind::kMap;
      MoveClassNames(input);
      RETURN_IF_ERROR(CanonicalizeMessage(input, *type, input.key));
    }
    return OkStatus();
  }
  if (node.kind != Kind::kList) node.Wrap(Kind::kList);
  if (type == nullptr) return OkStatus();
  for (Node& item : node.children) RETURN_IF_ERROR(CanonicalizeMessage(item, *type, field.name()));
  return OkStatus();
}

Status CanonicalizeMessage(Node& node, const MessageType& type, const std::string& section) {
  if (node.kind != Kind::kMap) {
    const auto form = kShortForms.find(type.name());
    const bool is_short =
        form != kShortForms.end() &&
        (node.kind == Kind::kScalar ||
         (node.kind == Kind::kList && type.FindFieldByName(form->second)->is_repeated()));
    if (!is_short) return Expected(node, section, "a map of keys and values");
    node.Wrap(Kind::kMap, form->second);
  }
  for (Node& entry : node.children) {
    if (const Field* field = FindKey(type, entry.key)) {
      if (entry.kind != Kind::kNull) RETURN_IF_ERROR(CanonicalizeField(entry, *field));
    } else if (IsLayer(type)) {
      RETURN_IF_ERROR(CheckRemoval(node, entry, "layer"));
    } else {
      std::vector<std::string> valid;
      for (int i = 0; i < type.field_count(); ++i) {
        if (IsKey(*type.field(i))) valid.push_back(type.field(i)->name());
      }
      return UnknownKey(entry, section, valid);
    }
  }
  std::erase_if(node.children, [](const Node& entry) { return entry.kind == Kind::kNull; });
  return OkStatus();
}

// `eval: {holdout: 0.1}` is `holdout: 0.1`.
void LiftHoldout(Node& job) {
  Node* data = job.Find("data");
  if (data == nullptr || data->Find("holdout") != nullptr) return;
  Node* eval = data->Find("eval");
  if (eval != nullptr && eval->children.size() == 1 && eval->Find("holdout") != nullptr) {
    *eval = Node(eval->children[0]);
  }
}

StatusOr<double> ParseNumber(const Node& node, const Field& field) {
  const bool whole = field.cpp_type() != Field::CPPTYPE_DOUBLE;
  double value = 0;
  if (!absl::SimpleAtod(node.text, &value) || !std::isfinite(value) ||
      (whole && value != std::floor(value))) {
    return Expected(node, field.name(), whole ? "a whole number" : "a number");
  }
  const Range range = RangeOf(field);
  if (value < range.least || (range.excludes_least && value == range.least)) {
    return Expected(node, field.name(),
                    fmt::format("{} {}", range.excludes_least ? "above" : "at least", range.least));
  }
  if (value > range.greatest || (range.excludes_greatest && value == range.greatest)) {
    return Expected(
        node, field.name(),
        fmt::format("{} {}", range.excludes_greatest ? "below" : "at most", range.greatest));
  }
  return value;
}

// A double does not hold every 64-bit number, so the plain spelling goes first.
StatusOr<uint64_t> ParseUnsigned(const Node& node, const Field& field) {
  if (uint64_t value = 0; absl::SimpleAtoi(node.text, &value)) return value;
  ASSIGN_OR_RETURN(const double value, ParseNumber(node, field));
  if (value > 0x1p53) return Expected(node, field.name(), "in plain digits and below 2^64");
  return static_cast<uint64_t>(value);
}

StatusOr<bool> ParseBoolean(const Node& node, const Field& field) {
  if (const std::optional<bool> flag = ParseFlag(node.text)) return *flag;
  return Expected(node, field.name(), "true or false");
}

StatusOr<int> ParseEnum(const Node& node, const Field& field) {
  std::vector<std::string> valid;
  for (int i = 0; i < field.enum_type()->value_count(); ++i) {
    valid.push_back(EnumText(*field.enum_type()->value(i)));
    if (valid.back() == node.text) return field.enum_type()->value(i)->number();
  }
  return BadInput("{}: '{}' cannot be {}{}", node.place, field.name(), node.Describe(),
                  Suggestion(node.text, valid));
}

StatusOr<std::string> ParseText(const Node& node, const Field& field, const std::string& folder) {
  if (!kPaths.contains(NameOf(field))) return node.text;
  std::string text = node.text;
  // No shell expands the tilde in a file, or after "data.train=".
  if (const char* home = std::getenv("HOME"); home != nullptr && text.starts_with("~/")) {
    text.replace(0, 1, home);
  }
  StatusOr<std::string> path = ResolvePath(text, node.from_command_line ? "" : folder);
  if (!path.ok()) return WithContext(path.status(), node.place);
  if (!IsText(*path)) return BadInput("{}: the path {} is not UTF-8 text", node.place, *path);
  return path;
}

// Sets a field, or adds to a repeated one.
Status BindScalar(const Node& node, const Field& field, const std::string& folder,
                  Message& message) {
  if (node.kind != Kind::kScalar) {
    return Expected(node, field.name(), field.is_repeated() ? "a list of values" : "one value");
  }
  const auto store = [&](const auto& value, auto set, auto add) {
    if (value.ok())
      (message.GetReflection()->*(field.is_repeated() ? add : set))(&message, &field, *value);
    return value.status();
  };
  using Access = google::protobuf::Reflection;
  switch (field.cpp_type()) {
    case Field::CPPTYPE_INT32:
      return store(ParseNumber(node, field), &Access::SetInt32, &Access::AddInt32);
    case Field::CPPTYPE_INT64:
      return store(ParseNumber(node, field), &Access::SetInt64, &Access::AddInt64);
    case Field::CPPTYPE_UINT64:
      return store(ParseUnsigned(node, field), &Access::SetUInt64, &Access::AddUInt64);
    case Field::CPPTYPE_DOUBLE:
      return store(ParseNumber(node, field), &Access::SetDouble, &Access::AddDouble);
    case Field::CPPTYPE_BOOL:
      return store(ParseBoolean(node, field), &Access::SetBool, &Access::AddBool);
    case Field::CPPTYPE_ENUM:
      return store(ParseEnum(node, field), &Access::SetEnumValue, &Access::AddEnumValue);
    default:
      OARLOCK_CHECK(field.cpp_type() == Field::CPPTYPE_STRING);
      return store(ParseText(node, field, folder), &Access::SetString, &Access::AddString);
  }
}

Status BindOption(const Node& entry, proto::Option& option) {
  option.set_key(entry.key);
  option.set_location(entry.place);
  option.set_is_list(entry.kind == Kind::kList);
  for (const Node& value : option.is_list() ? entry.children : std::vector{entry}) {
    if (value.kind != Kind::kScalar) {
      return BadInput(
          "{}: '{}' holds {}; of a layer's keys, only 'layers', 'shortcut' and 'optimizer' take "
          "more than a value or a list of values",
          value.place, entry.key, value.Describe());
    }
    option.add_values(value.text);
  }
  return OkStatus();
}

Status BindMessage(const Node& node, const std::string& folder, Message& message) {
  const MessageType& type = *message.GetDescriptor();
  const auto& access = *message.GetReflection();
  if (const Field* location = type.FindFieldByName("location")) {
    access.SetString(&message, location, node.place);
  }
  if (auto* input = dynamic_cast<proto::Input*>(&message)) input->set_name(node.key);
  for (const Node& entry : node.children) {
    const Field* field = FindKey(type, entry.key);
    if (field == nullptr) {
      RETURN_IF_ERROR(BindOption(entry, *dynamic_cast<proto::Layer&>(message).add_options()));
      continue;
    }
    const bool repeated = field->is_repeated();
    for (const Node& value : repeated ? std::span(entry.children) : std::span(&entry, 1)) {
      RETURN_IF_ERROR(field->message_type() == nullptr
                          ? BindScalar(value, *field, folder, message)
                          : BindMessage(value, folder,
                                        repeated ? *access.AddMessage(&message, field)
                                                 : *access.MutableMessage(&message, field)));
    }
  }
  return OkStatus();
}

}  // namespace

Status Canonicalize(Node& job) {
  LiftHoldout(job);
  return CanonicalizeMessage(job, *proto::Job::descriptor(), "job");
}

StatusOr<proto::Job> Bind(const Node& job, const std::string& folder) {
  proto::Job message;
  RETURN_IF_ERROR(BindMessage(job, folder, message));
  return message;
}

std::optional<bool> ParseFlag(const std::string& text) {
  const std::string word = absl::AsciiStrToLower(text);
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word == "false" || word == "no" || word == "off") return false;
  return std::nullopt;
}

bool IsKey(const Field& field) {
  return field.name() != "location" && NameOf(field) != "Layer.options" &&
         NameOf(field) != "Input.name";
}

bool AllowsZero(const Field& field) {
  const Range range = RangeOf(field);
  return range.least < 0 || (range.least == 0 && !range.excludes_least);
}

std::string EnumText(const google::protobuf::EnumValueDescriptor& value) {
  std::string text = absl::AsciiStrToLower(value.name());
  std::ranges::replace(text, '_', value.type()->name() == "Layout" ? '-' : '_');
  return text;
}

}  // namespace oarlock::job
