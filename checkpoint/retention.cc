#include <ranges>
#include <set>

#include "checkpoint/layout.h"
#include "checkpoint/manifest.h"
#include "checkpoint/writer.h"

namespace oarlock::checkpoint {
namespace {

// Removing a folder is not atomic. Once the manifest has gone, what a crash leaves is mere debris.
Status RemoveSave(Storage& storage, const std::string& checkpoint) {
  RETURN_IF_ERROR(storage.Remove(ManifestPath(checkpoint)));
  return storage.Remove(checkpoint);
}

// What other attempts at the same step left beside a checkpoint. A user's own files stay.
Status RemoveStrays(Storage& storage, const std::string& checkpoint,
                    const proto::Manifest& manifest) {
  std::set<std::string_view> listed;
  for (const proto::ShardFile& shard : manifest.shards()) listed.insert(shard.file());
  ASSIGN_OR_RETURN(const std::vector<std::string> names, storage.List(checkpoint));
  for (const std::string& name : names) {
    if (name.ends_with(".partial") || (IsShardFileName(name) && !listed.contains(name))) {
      RETURN_IF_ERROR(storage.Remove(JoinPath(checkpoint, name)));
    }
  }
  return OkStatus();
}

}  // namespace

Status Prune(Storage& storage, const std::string& output_folder, const Retention& retention) {
  const auto& [keep, last_save, also_keep] = retention;
  if (keep < 1) return BadInput("checkpoint.keep is {}; it must be at least 1", keep);
  ASSIGN_OR_RETURN(const std::vector<Listed> saves, ListSaves(storage, output_folder));
  int kept = 0;
  for (const Listed& save : std::views::reverse(saves)) {
    if (last_save && save.step > *last_save) continue;
    if (kept >= keep && !(also_keep && also_keep(save.step))) {
      RETURN_IF_ERROR(RemoveSave(storage, save.path));
      continue;
    }
    const StatusOr<proto::Manifest> manifest = LoadManifest(storage, save.path);
    if (manifest.ok()) {
      ++kept;
      RETURN_IF_ERROR(RemoveStrays(storage, save.path, *manifest));
    } else if (absl::IsNotFound(manifest.status())) {
      const bool may_be_in_progress = !last_save && kept == 0;
      if (!may_be_in_progress) RETURN_IF_ERROR(RemoveSave(storage, save.path));
    } else if (!absl::IsDataLoss(manifest.status())) {
      return manifest.status();
    }
  }
  return OkStatus();
}

}  // namespace oarlock::checkpoint
