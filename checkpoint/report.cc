#include "checkpoint/report.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "checkpoint/inspect.h"
#include "checkpoint/layout.h"
#include "checkpoint/reader.h"

namespace oarlock::checkpoint {
namespace {

using Json = nlohmann::ordered_json;
using Row = std::vector<std::string>;

// Aligned columns, in which a name cannot break a line or command a terminal.
std::string Table(std::vector<Row> rows) {
  std::vector<size_t> widths;
  for (Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      if (std::ranges::any_of(row[i], [](unsigned char letter) { return letter < ' '; })) {
        row[i] = absl::Utf8SafeCHexEscape(row[i]);
      }
      widths[i] = std::max(widths[i], row[i].size());
    }
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) {
      text += row[i] + std::string(widths[i] - row[i].size() + 2, ' ');
    }
    text += row.back() + "\n";
  }
  return text;
}

Report MakeReport(std::string text, const Json& json, bool passed = true) {
  // A path need not be UTF-8.
  return {std::move(text), json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n", passed};
}

int64_t TotalBytes(const Reader& reader) {
  int64_t bytes = 0;
  for (const auto& [name, shape] : reader.tensors()) bytes += reader.encoding(name).bytes;
  return bytes;
}

Json Summary(const Reader& reader) {
  const proto::Manifest* manifest = reader.manifest();
  return {{"path", reader.path()},
          {"step", manifest != nullptr ? Json(manifest->step()) : Json()},
          {"examples", manifest != nullptr ? Json(manifest->examples()) : Json()},
          {"bytes", TotalBytes(reader)}};
}

// The kind of each of a checkpoint's tensors.
std::map<std::string, std::string> Kinds(const proto::Manifest& manifest) {
  std::map<std::string, std::string> kinds;
  for (const proto::Variable& variable : manifest.variables()) {
    kinds[variable.name()] = absl::AsciiStrToLower(proto::Variable::Kind_Name(variable.kind()));
    for (const proto::Slot& slot : variable.slots()) {
      kinds[SlotTensorName(variable.name(), slot.name())] = "slot";
    }
  }
  return kinds;
}

Report DamageReport(const std::string& path, const std::vector<std::string>& problems) {
  std::vector<Row> rows;
  rows.reserve(problems.size() + 1);
  for (const std::string& problem : problems) rows.push_back({problem});
  rows.push_back({fmt::format("{}: damaged{}", path,
                              problems.size() < kMostProblems ? "" : "; the rest was not read")});
  return MakeReport(Table(std::move(rows)), {{"path", path}, {"ok", false}, {"problems", problems}},
                    false);
}

// One tensor's line, and its entry in the JSON.
std::pair<std::string, Json> Describe(const TensorDifference& difference, const Reader& first,
                                      const Reader& second) {
  using Kind = TensorDifference::Kind;
  const auto& [name, kind, differing, largest] = difference;
  Json entry = {{"name", name}};
  if (kind == Kind::kOnlyInFirst || kind == Kind::kOnlyInSecond) {
    const char* side = kind == Kind::kOnlyInFirst ? "first" : "second";
    entry["only_in"] = side;
    return {fmt::format("only in the {}", side), entry};
  }
  if (kind == Kind::kForm) {
    entry["first"] = FormText(first, name);
    entry["second"] = FormText(second, name);
    return {fmt::format("{} against {}", FormText(first, name), FormText(second, name)), entry};
  }
  entry["differing"] = differing;
  entry["largest_difference"] = largest ? Json(*largest) : Json();
  if (!largest) return {fmt::format("{} bytes differ", differing), entry};
  return {fmt::format("largest difference {:.6g}; {} of {} elements differ", *largest, differing,
                      ElementCount(first.tensors().at(name))),
          entry};
}

}  // namespace

StatusOr<Report> ListReport(Storage& storage, const std::string& folder) {
  if (storage.Find(folder) != Storage::Entry::kFolder) {
    return BadInput("{}: is not a folder; give a job's output folder", folder);
  }
  ASSIGN_OR_RETURN(const std::vector<Listed> listed, ListWithin(storage, folder));
  std::vector<Row> rows = {{"STEP", "EXAMPLES", "BYTES", "PATH"}};
  Json entries = Json::array();
  for (const auto& [step, path] : listed) {
    if (const auto reader = Open(storage, path); reader.ok()) {
      entries.push_back(Summary(**reader));
      const Json& entry = entries.back();
      rows.push_back({entry["step"].dump(), entry["examples"].dump(), entry["bytes"].dump(), path});
    } else {
      entries.push_back({{"path", path}, {"step", step}, {"error", MessageOf(reader.status())}});
      rows.push_back({std::to_string(step), "-", "-", MessageOf(reader.status())});
    }
  }
  if (listed.empty()) rows = {{folder + ": no checkpoints"}};
  return MakeReport(Table(std::move(rows)), {{"checkpoints", entries}});
}

StatusOr<Report> ShowReport(Storage& storage, const std::string& path) {
  ASSIGN_OR_RETURN(const auto reader, Open(storage, path));
  Json json = Summary(*reader);
  std::map<std::string, std::string> kinds;
  if (const proto::Manifest* manifest = reader->manifest()) {
    json["format_version"] = manifest->format_version();
    json["shards"] = manifest->shards_size();
    json["job"] = manifest->job().location();
    kinds = Kinds(*manifest);
  }
  std::vector<Row> facts;
  for (const auto& [key, value] : json.items()) {
    if (value.is_null()) continue;
    facts.push_back({key, value.is_string() ? value.get<std::string>() : value.dump()});
  }
  std::vector<Row> rows = {{"TENSOR", "KIND", "TYPE", "SHAPE"}};
  Json& tensors = json["tensors"] = Json::array();
  for (const auto& [name, shape] : reader->tensors()) {
    const std::string& kind = kinds.try_emplace(name, "tensor").first->second;
    const std::string& type = reader->encoding(name).type;
    rows.push_back({name, kind, type, ShapeText(shape)});
    tensors.push_back({{"name", name}, {"kind", kind}, {"type", type}, {"shape", shape}});
  }
  return MakeReport(Table(std::move(facts)) + "\n" + Table(std::move(rows)), json);
}

StatusOr<Report> VerifyReport(Storage& storage, const std::string& path) {
  const auto opened = Open(storage, path);
  const bool malformed_file =
      absl::IsInvalidArgument(opened.status()) && storage.Find(path) == Storage::Entry::kFile;
  if (malformed_file || absl::IsDataLoss(opened.status())) {
    return DamageReport(path, {MessageOf(opened.status())});
  }
  RETURN_IF_ERROR(opened.status());
  const Reader& reader = **opened;
  ASSIGN_OR_RETURN(const std::vector<std::string> problems, FindDamage(reader));
  if (!problems.empty()) return DamageReport(reader.path(), problems);
  const bool checksums = reader.manifest() != nullptr;
  return MakeReport(
      fmt::format("{}: ok: {} tensors, {} bytes, {}\n", reader.path(), reader.tensors().size(),
                  TotalBytes(reader),
                  checksums ? "finite and true to their checksums"
                            : "well formed and finite; a plain file has no checksums"),
      {{"path", reader.path()}, {"ok", true}, {"problems", problems}, {"checksums", checksums}});
}

StatusOr<Report> DiffReport(Storage& storage, const std::string& first, const std::string& second) {
  ASSIGN_OR_RETURN(const auto a, Open(storage, first));
  ASSIGN_OR_RETURN(const auto b, Open(storage, second));
  ASSIGN_OR_RETURN(const std::vector<TensorDifference> differences, CompareTensors(*a, *b));
  std::vector<Row> rows;
  if (a->manifest() != nullptr && b->manifest() != nullptr &&
      a->manifest()->step() != b->manifest()->step()) {
    rows.push_back(
        {"step", fmt::format("{} against {}", a->manifest()->step(), b->manifest()->step())});
  }
  Json entries = Json::array();
  for (const TensorDifference& difference : differences) {
    auto [line, entry] = Describe(difference, *a, *b);
    rows.push_back({difference.name, std::move(line)});
    entries.push_back(std::move(entry));
  }
  const bool identical = rows.empty();
  return MakeReport(identical ? fmt::format("identical: {} tensors\n", a->tensors().size())
                              : Table(std::move(rows)),
                    {{"identical", identical},
                     {"first", Summary(*a)},
                     {"second", Summary(*b)},
                     {"tensors", entries}},
                    identical);
}

}  // namespace oarlock::checkpoint
