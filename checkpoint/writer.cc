#include "checkpoint/writer.h"

#include <algorithm>
#include <tuple>

#include "checkpoint/combined.h"
#include "checkpoint/integrity.h"
#include "checkpoint/layout.h"
#include "checkpoint/manifest.h"
#include "checkpoint/per_variable.h"

namespace oarlock::checkpoint {
namespace {

StatusOr<std::string> PublishPerVariable(Storage& storage, const std::string& output_folder,
                                         const proto::Manifest& manifest) {
  std::string folder = ShardFolder(output_folder, manifest.step());
  RETURN_IF_ERROR(WriteManifest(storage, folder, manifest));
  RETURN_IF_ERROR(storage.Remove(CombinedPath(output_folder, manifest.step())));
  return folder;
}

StatusOr<std::string> PublishCombined(Storage& storage, const std::string& output_folder,
                                      const proto::Manifest& manifest) {
  const std::string folder = ShardFolder(output_folder, manifest.step());
  std::string path = CombinedPath(output_folder, manifest.step());
  ASSIGN_OR_RETURN(auto shards, OpenShards(storage, folder, manifest));
  RETURN_IF_ERROR(WriteCombined(storage, path, manifest, *shards));
  shards.reset();  // A network file system cannot remove the folder of an open file.
  // An earlier checkpoint in the folder would hide this one. Mere shards are left to Prune.
  RETURN_IF_ERROR(storage.Remove(ManifestPath(folder)));
  storage.Remove(folder).IgnoreError();
  return path;
}

}  // namespace

Status CheckSavable(const google::protobuf::RepeatedPtrField<proto::Variable>& variables) {
  return SavedTensors(variables).status();
}

StatusOr<proto::ShardFile> WriteShard(Storage& storage, const std::string& output_folder,
                                      int64_t step, int64_t generation, const ShardView& shard) {
  const proto::Variable& variable = *shard.variable;
  OARLOCK_CHECK(step >= 0 && IsSaved(variable) && !IsTable(variable));
  OARLOCK_CHECK(shard.tensors.size() == 1 + variable.slots_size());
  OARLOCK_CHECK(shard.end <= ElementCount(ShapeOf(variable)));
  StatusOr<proto::ShardFile> written = WriteShardFile(
      storage, ShardFolder(output_folder, step), step, generation, variable,
      Outline(variable, shard.begin, shard.end),
      [&](const SavedTensor& tensor, int64_t offset, size_t count) {
        const int which = tensor.role == SavedTensor::Role::kSlot ? 1 + tensor.slot : 0;
        return Bytes(reinterpret_cast<const std::byte*>(shard.tensors[which]) + offset, count);
      });
  if (!written.ok()) return SaveFailure(written.status(), step);
  return written;
}

StatusOr<std::string> Publish(Storage& storage, const std::string& output_folder,
                              proto::Manifest manifest) {
  OARLOCK_CHECK(manifest.step() >= 0);
  manifest = Stamped(std::move(manifest));
  auto& shards = *manifest.mutable_shards();
  const auto holds_no_bucket = [](const proto::ShardFile& shard) {
    return shard.file().empty() && shard.begin() == shard.end();
  };
  shards.erase(std::remove_if(shards.begin(), shards.end(), holds_no_bucket), shards.end());
  // So that the manifest does not depend on which pserver answered first.
  std::sort(shards.pointer_begin(), shards.pointer_end(),
            [](const proto::ShardFile* a, const proto::ShardFile* b) {
              return std::forward_as_tuple(a->variable(), a->begin()) <
                     std::forward_as_tuple(b->variable(), b->begin());
            });
  const bool combined = manifest.job().checkpoint().layout() == proto::CheckpointPolicy::COMBINED;
  StatusOr<std::string> path =
      (combined ? PublishCombined : PublishPerVariable)(storage, output_folder, manifest);
  if (!path.ok()) return SaveFailure(path.status(), manifest.step());
  return path;
}

}  // namespace oarlock::checkpoint
