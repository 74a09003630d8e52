#include "checkpoint/layout.h"

#include <absl/strings/ascii.h>
#include <xxhash.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <map>
#include <optional>

namespace oarlock::checkpoint {
namespace {

constexpr std::string_view kCheckpoints = "checkpoints";
constexpr std::string_view kStepPrefix = "step-";
constexpr std::string_view kCombinedSuffix = ".safetensors";
constexpr std::string_view kShardSuffix = ".shard.safetensors";
constexpr size_t kMostFileNameBytes = 255;

std::string StepName(int64_t step) { return fmt::format("{}{:08}", kStepPrefix, step); }

std::string ShardEnding(int64_t generation) {
  return fmt::format(".g{}{}", generation, kShardSuffix);
}

bool IsPortable(char letter) {
  return absl::ascii_isalnum(letter) || letter == '_' || letter == '.' || letter == '-';
}

// The step whose name, with this suffix, is `name`.
std::optional<int64_t> StepOf(std::string_view name, std::string_view suffix) {
  if (!name.starts_with(kStepPrefix)) return std::nullopt;
  int64_t step = -1;
  std::from_chars(name.data() + kStepPrefix.size(), name.data() + name.size(), step);
  if (step < 0 || name != StepName(step).append(suffix)) return std::nullopt;
  return step;
}

StatusOr<std::vector<Save>> SavesIn(Storage& storage, const std::string& parent) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, storage.List(parent));
  std::map<int64_t, std::vector<std::string>> published;
  for (const std::string& name : names) {
    const std::optional<int64_t> combined = StepOf(name, kCombinedSuffix);
    const std::optional<int64_t> step = combined ? combined : StepOf(name, "");
    const std::string path = JoinPath(parent, name);
    const auto wrong = combined ? Storage::Entry::kFolder : Storage::Entry::kFile;
    if (!step || storage.Find(path) == wrong) continue;
    std::vector<std::string>& paths = published[*step];
    // Find would take a manifest that cannot be reached for none, and the job would start afresh.
    const Status opened = storage.Open(combined ? path : ManifestPath(path)).status();
    if (absl::IsNotFound(opened)) continue;
    RETURN_IF_ERROR(opened);
    paths.insert(combined ? paths.begin() : paths.end(), path);
  }
  std::vector<Save> saves;
  saves.reserve(published.size());
  for (auto& [step, paths] : published) saves.push_back({step, std::move(paths)});
  return saves;
}

StatusOr<std::vector<Listed>> Published(Storage& storage, const std::string& parent) {
  ASSIGN_OR_RETURN(const std::vector<Save> saves, SavesIn(storage, parent));
  std::vector<Listed> listed;
  for (const auto& [step, paths] : saves) {
    for (const std::string& path : paths) listed.push_back({step, path});
  }
  return listed;
}

}  // namespace

std::string JoinPath(std::string_view folder, std::string_view name) {
  return fmt::format("{}{}{}", folder, folder.empty() || folder.ends_with('/') ? "" : "/", name);
}

std::string CheckpointsFolder(const std::string& output_folder) {
  return JoinPath(output_folder, kCheckpoints);
}

std::string ShardFolder(const std::string& output_folder, int64_t step) {
  return JoinPath(CheckpointsFolder(output_folder), StepName(step));
}

std::string ManifestPath(const std::string& checkpoint) {
  return JoinPath(checkpoint, "manifest.json");
}

std::string CombinedPath(const std::string& output_folder, int64_t step) {
  return ShardFolder(output_folder, step).append(kCombinedSuffix);
}

bool IsCombinedPath(const std::string& path) {
  const std::filesystem::path file(path);
  return file.parent_path().filename() == kCheckpoints &&
         StepOf(file.filename().native(), kCombinedSuffix);
}

std::string ShardFileName(const std::string& variable, int64_t begin, int64_t end,
                          int64_t generation) {
  // The stem is for people; the hash tells variables apart.
  constexpr size_t kMostStemBytes = 64;
  std::string stem = variable.substr(0, kMostStemBytes);
  std::ranges::replace_if(stem, [](char letter) { return !IsPortable(letter); }, '_');
  if (stem.empty() || !absl::ascii_isalnum(stem[0])) stem.replace(0, 1, "_");
  return fmt::format("{}.{:016x}.{}-{}{}", stem, XXH3_64bits(variable.data(), variable.size()),
                     begin, end, ShardEnding(generation));
}

bool IsShardFileName(std::string_view name) {
  return name.size() <= kMostFileNameBytes && name.ends_with(kShardSuffix) &&
         std::ranges::all_of(name, IsPortable);
}

bool IsShardFileOf(std::string_view name, int64_t generation) {
  return IsShardFileName(name) && name.ends_with(ShardEnding(generation));
}

bool IsPartialName(std::string_view name) {
  return name.starts_with('.') && name.ends_with(".partial");
}

StatusOr<std::vector<Save>> ListSaves(Storage& storage, const std::string& output_folder) {
  return SavesIn(storage, CheckpointsFolder(output_folder));
}

StatusOr<std::vector<Listed>> List(Storage& storage, const std::string& output_folder) {
  return Published(storage, CheckpointsFolder(output_folder));
}

StatusOr<std::vector<Listed>> ListWithin(Storage& storage, const std::string& folder) {
  ASSIGN_OR_RETURN(std::vector<Listed> listed, List(storage, folder));
  if (listed.empty()) return Published(storage, folder);
  return listed;
}

}  // namespace oarlock::checkpoint
