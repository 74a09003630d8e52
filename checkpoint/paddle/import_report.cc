#include <absl/strings/escaping.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "checkpoint/convert.h"
#include "checkpoint/paddle/import.h"

namespace oarlock::checkpoint::paddle {
namespace {

using Json = nlohmann::ordered_json;

// Each section of the text is a heading and a remark on each of some names.
std::string Section(std::string_view heading, const Remarks& remarks) {
  if (remarks.empty()) return "";
  size_t width = 0;
  for (const auto& [name, remark] : remarks) width = std::max(width, name.size());
  std::string text = fmt::format("\n{}\n", heading);
  for (const auto& [name, remark] : remarks) {
    const std::string line = fmt::format("{}{:{}}{}", name, "", width - name.size() + 2, remark);
    const bool plain =
        std::ranges::all_of(line, [](unsigned char letter) { return letter >= ' '; });
    text += "  " + (plain ? line : absl::Utf8SafeCHexEscape(line)) + "\n";
  }
  return text;
}

// A tensor's entry in the JSON, which its line in the text is made from. `slot` may be empty.
Json Describe(const Import& import, const proto::Variable& variable, const std::string& slot) {
  const std::string name = slot.empty() ? variable.name() : SlotTensorName(variable.name(), slot);
  Json entry = {{"name", name},
                {"kind", variable.kind() == proto::Variable::PARAMETER ? "parameter" : "statistic"},
                {"type", import.reader->encoding(name).type},
                {"shape", ShapeOf(variable)}};
  if (!slot.empty()) {
    entry["kind"] = "slot";
    entry["from"] = import.origins.at(name);
    return entry;
  }
  if (variable.inputs_first()) entry["orientation"] = "inputs_first";
  if (variable.orientation_unknown()) entry["orientation"] = "unknown";
  if (variable.slot_age() != 0) entry["slot_age"] = variable.slot_age();
  if (import.notes.contains(name)) entry["note"] = import.notes.at(name);
  return entry;
}

std::string Line(const Json& entry) {
  const auto text = [&](const char* key) { return entry.value(key, ""); };
  std::string line = fmt::format("{:9}  {} {}", text("kind"), text("type"),
                                 ShapeText(entry.at("shape").get<Shape>()));
  if (entry.contains("from")) line += ", from " + text("from");
  if (text("orientation") == "inputs_first") line += ", stored as [in, out]";
  if (text("orientation") == "unknown") line += ", orientation unknown";
  if (entry.contains("slot_age")) line += ", slots aged " + entry.at("slot_age").dump();
  if (entry.contains("note")) line += "; " + text("note");
  return line;
}

}  // namespace

StatusOr<Report> ImportModel(Storage& storage, const Source& source, const std::string& target,
                             proto::CheckpointPolicy::Layout layout) {
  ASSIGN_OR_RETURN(const Import import, OpenModel(storage, source));
  RETURN_IF_ERROR(Convert(storage, *import.reader, target, layout, Wanted::kValuesAndSlots));

  const proto::Manifest& manifest = *import.reader->manifest();
  Json tensors = Json::array();
  for (const proto::Variable& variable : manifest.variables()) {
    tensors.push_back(Describe(import, variable, ""));
    for (const proto::Slot& slot : variable.slots()) {
      tensors.push_back(Describe(import, variable, slot.name()));
    }
  }
  Remarks imported;
  for (const Json& entry : tensors) imported.emplace(entry.at("name"), Line(entry));
  Json left_out = Json::array();
  for (const auto& [name, reason] : import.left_out) {
    left_out.push_back({{"name", name}, {"reason", reason}});
  }
  const Json json = {{"source", source.path},
                     {"target", target},
                     {"step", manifest.step()},
                     {"tensors", tensors},
                     {"left_out", left_out}};
  return Report{fmt::format("{}: {} tensors at step {}; {} left out\n", target, tensors.size(),
                            manifest.step(), left_out.size()) +
                    Section("Imported, as F32:", imported) + Section("Left out:", import.left_out),
                json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"};
}

}  // namespace oarlock::checkpoint::paddle
