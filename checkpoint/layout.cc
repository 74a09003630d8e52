#include "checkpoint/layout.h"

#include <absl/strings/ascii.h>
#include <xxhash.h>

#include <algorithm>
#include <charconv>

namespace oarlock::checkpoint {
namespace {

constexpr std::string_view kCheckpoints = "checkpoints";
constexpr std::string_view kStepPrefix = "step-";
constexpr std::string_view kShardSuffix = ".shard.safetensors";
constexpr size_t kMostFileNameBytes = 255;

std::string StepName(int64_t step) { return fmt::format("{}{:08}", kStepPrefix, step); }

bool IsPortable(char letter) {
  return absl::ascii_isalnum(letter) || letter == '_' || letter == '.' || letter == '-';
}

StatusOr<std::vector<Listed>> StepFolders(Storage& storage, const std::string& parent) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, storage.List(parent));
  std::vector<Listed> saves;
  for (const std::string& name : names) {
    if (!name.starts_with(kStepPrefix)) continue;
    int64_t step = -1;
    std::from_chars(name.data() + kStepPrefix.size(), name.data() + name.size(), step);
    std::string path = JoinPath(parent, name);
    if (step >= 0 && name == StepName(step) && storage.Find(path) != Storage::Entry::kFile) {
      saves.push_back({step, std::move(path)});
    }
  }
  std::ranges::sort(saves, {}, &Listed::step);
  return saves;
}

StatusOr<std::vector<Listed>> Published(Storage& storage, const std::string& parent) {
  ASSIGN_OR_RETURN(std::vector<Listed> saves, StepFolders(storage, parent));
  std::vector<Listed> published;
  for (Listed& save : saves) {
    // Find would take a manifest that cannot be reached for none, and the job would start afresh.
    const Status opened = storage.Open(ManifestPath(save.path)).status();
    if (absl::IsNotFound(opened)) continue;
    RETURN_IF_ERROR(opened);
    published.push_back(std::move(save));
  }
  return published;
}

}  // namespace

std::string JoinPath(std::string_view folder, std::string_view name) {
  return fmt::format("{}{}{}", folder, folder.empty() || folder.ends_with('/') ? "" : "/", name);
}

std::string CheckpointPath(const std::string& output_folder, int64_t step) {
  return JoinPath(JoinPath(output_folder, kCheckpoints), StepName(step));
}

std::string ManifestPath(const std::string& checkpoint) {
  return JoinPath(checkpoint, "manifest.json");
}

std::string ShardFileName(const std::string& variable, int64_t begin, int64_t end,
                          int64_t generation) {
  // The stem is for people; the hash tells variables apart.
  constexpr size_t kMostStemBytes = 64;
  std::string stem = variable.substr(0, kMostStemBytes);
  std::ranges::replace_if(stem, [](char letter) { return !IsPortable(letter); }, '_');
  if (stem.empty() || !absl::ascii_isalnum(stem[0])) stem.replace(0, 1, "_");
  return fmt::format("{}.{:016x}.{}-{}.g{}{}", stem, XXH3_64bits(variable.data(), variable.size()),
                     begin, end, generation, kShardSuffix);
}

bool IsShardFileName(std::string_view name) {
  return name.size() <= kMostFileNameBytes && name.ends_with(kShardSuffix) &&
         std::ranges::all_of(name, IsPortable);
}

StatusOr<std::vector<Listed>> ListSaves(Storage& storage, const std::string& output_folder) {
  return StepFolders(storage, JoinPath(output_folder, kCheckpoints));
}

StatusOr<std::vector<Listed>> List(Storage& storage, const std::string& output_folder) {
  return Published(storage, JoinPath(output_folder, kCheckpoints));
}

StatusOr<std::vector<Listed>> ListWithin(Storage& storage, const std::string& folder) {
  ASSIGN_OR_RETURN(std::vector<Listed> listed, List(storage, folder));
  if (listed.empty()) return Published(storage, folder);
  return listed;
}

}  // namespace oarlock::checkpoint
