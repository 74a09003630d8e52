#include "checkpoint/writer.h"

#include <algorithm>
#include <tuple>

#include "checkpoint/combined.h"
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

// A save that fails is a failure of the job, never the user's bad input.
Status SaveFailure(const Status& status, int64_t step) {
  return Error(absl::IsInvalidArgument(status) ? StatusCode::kFailedPrecondition : status.code(),
               "cannot save step {}: {}", step, MessageOf(status));
}

}  // namespace

Status CheckSavable(const google::protobuf::RepeatedPtrField<proto::Variable>& variables) {
  return SavedTensors(variables).status();
}

StatusOr<proto::ShardFile> WriteShard(Storage& storage, const std::string& output_folder,
                                      int64_t step, int64_t generation, const ShardView& shard) {
  OARLOCK_CHECK(step >= 0 && IsSaved(*shard.variable));
  OARLOCK_CHECK(shard.tensors.size() == 1 + shard.variable->slots_size());
  StatusOr<proto::ShardFile> written = WriteShardFile(
      storage, ShardFolder(output_folder, step), step, generation,
      {*shard.variable, shard.begin, shard.end}, [&](size_t tensor, int64_t begin, size_t count) {
        return Chunk(shard.tensors[tensor] + (begin - shard.begin), count);
      });
  if (!written.ok()) return SaveFailure(written.status(), step);
  return written;
}

StatusOr<std::string> Publish(Storage& storage, const std::string& output_folder,
                              proto::Manifest manifest) {
  OARLOCK_CHECK(manifest.step() >= 0);
  manifest = Stamped(std::move(manifest));
  // So that the manifest does not depend on which pserver answered first.
  std::sort(manifest.mutable_shards()->pointer_begin(), manifest.mutable_shards()->pointer_end(),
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
