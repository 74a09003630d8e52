#include <algorithm>
#include <ranges>
#include <set>

#include "checkpoint/checked_reader.h"
#include "checkpoint/inspect.h"
#include "checkpoint/layout.h"
#include "checkpoint/writer.h"

namespace oarlock::checkpoint {
namespace {

// What other attempts left in a folder: unfinished files, and the shards that `manifest`, if there
// is one, does not list. A user's own files stay.
Status RemoveStrays(Storage& storage, const std::string& folder, const proto::Manifest* manifest) {
  if (manifest != nullptr && storage.IsLink(folder)) return OkStatus();  // It is another run's.
  std::set<std::string_view> listed;
  if (manifest != nullptr) {
    for (const proto::ShardFile& shard : manifest->shards()) listed.insert(shard.file());
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> names, storage.List(folder));
  for (const std::string& name : names) {
    const bool unlisted = manifest != nullptr && IsShardFileName(name) && !listed.contains(name);
    if (unlisted || IsPartialName(name)) RETURN_IF_ERROR(storage.Remove(JoinPath(folder, name)));
  }
  return OkStatus();
}

// Clears the strays from a checkpoint that stays. Damage is kDataLoss.
Status TidyAndCheck(Storage& storage, const std::string& path, bool every_byte) {
  ASSIGN_OR_RETURN(const auto reader, Open(storage, path));
  if (!IsCombinedPath(path)) {
    RETURN_IF_ERROR(RemoveStrays(storage, path, reader->manifest()));
    RETURN_IF_ERROR(CheckShardFiles(*reader));
  }
  if (!every_byte) return OkStatus();
  ASSIGN_OR_RETURN(const std::vector<std::string> problems, FindDamage(*reader));
  return problems.empty() ? OkStatus() : Status(StatusCode::kDataLoss, problems.front());
}

// Whether the step has an undamaged checkpoint.
StatusOr<bool> Counts(Storage& storage, const Save& save, bool every_byte) {
  for (const std::string& path : std::views::reverse(save.published)) {
    Status checked = TidyAndCheck(storage, path, every_byte);
    if (checked.ok()) return true;
    if (!absl::IsDataLoss(checked)) return checked;
  }
  return false;
}

Status RemoveSave(Storage& storage, const std::string& output_folder, int64_t step) {
  const std::string folder = ShardFolder(output_folder, step);
  RETURN_IF_ERROR(storage.Remove(CombinedPath(output_folder, step)));
  // Removing a folder is not atomic. Once the manifest has gone, what a crash leaves is mere
  // debris.
  if (!storage.IsLink(folder)) RETURN_IF_ERROR(storage.Remove(ManifestPath(folder)));
  return storage.Remove(folder);
}

}  // namespace

Status Prune(Storage& storage, const std::string& output_folder, const Retention& retention) {
  const int keep = retention.keep;
  const std::optional<int64_t> last_save = retention.last_save;
  if (keep < 1) return BadInput("checkpoint.keep is {}; it must be at least 1", keep);
  ASSIGN_OR_RETURN(std::vector<Save> saves, ListSaves(storage, output_folder));
  std::erase_if(saves, [&](const Save& save) { return last_save && save.step > *last_save; });
  std::ranges::reverse(saves);
  // The steps whose checkpoints go if enough newer ones are sound.
  std::set<int64_t> expiring;
  for (int published = 0; const Save& save : saves) {
    if (save.published.empty() || ++published <= keep) continue;
    if (!retention.also_keep || !retention.also_keep(save.step)) expiring.insert(save.step);
  }

  int kept = 0;
  for (const Save& save : saves) {
    if (kept < keep) {
      const bool every_byte = kept == 0 && !expiring.empty() && save.step != last_save;
      ASSIGN_OR_RETURN(const bool counts, Counts(storage, save, every_byte));
      if (counts) ++kept;
    } else if (expiring.contains(save.step)) {
      RETURN_IF_ERROR(RemoveSave(storage, output_folder, save.step));
      continue;
    }
    const std::string folder = ShardFolder(output_folder, save.step);
    const bool may_be_in_progress = !last_save && kept == 0;
    if (!may_be_in_progress && std::ranges::count(save.published, folder) == 0 &&
        storage.Find(folder) == Storage::Entry::kFolder) {
      RETURN_IF_ERROR(storage.Remove(folder));
    }
  }
  return RemoveStrays(storage, CheckpointsFolder(output_folder), nullptr);
}

}  // namespace oarlock::checkpoint
