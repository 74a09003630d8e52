// Saving, in the per-variable layout. Pservers write shards, in parallel; once all are durable the
// coordinator publishes the manifest, and only then does the checkpoint exist.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "base/status.h"
#include "base/storage.h"
#include "proto/checkpoint.pb.h"

namespace oarlock::checkpoint {

// The allow-list: whether variables of this kind are state, and so are placed and saved.
bool IsSaved(const proto::Variable& variable);

// Bad input if a checkpoint could not hold the saved ones of these variables, as when one has the
// name of another's slot. For a job to ask at its start, not at its first save.
Status CheckSavable(const google::protobuf::RepeatedPtrField<proto::Variable>& variables);

// Elements [begin, end) of a variable. `begin` is a whole number of chunks.
struct ShardView {
  const proto::Variable* variable;
  int64_t begin;
  int64_t end;
  // The values, then each slot.
  std::span<float* const> tensors;
};

// Writes into the checkpoint of `step` under `output_folder`. Names carry the generation, so a
// process from an older one can harm nothing. A value that is not finite is an error. The values
// must not change meanwhile.
StatusOr<proto::ShardFile> WriteShard(Storage& storage, const std::string& output_folder,
                                      int64_t step, int64_t generation, const ShardView& shard);

// Checks that the shards cover every saved variable exactly and that their files are there, and
// publishes the manifest, with its format version and without variables that are not saved.
// Returns the checkpoint's path.
StatusOr<std::string> Publish(Storage& storage, const std::string& output_folder,
                              proto::Manifest manifest);

// Removes all but the newest `keep` checkpoints, and the debris of failed saves at or before the
// newest one's step. A checkpoint whose manifest is damaged does not count towards `keep`.
//
// `last_save` is the step of the save that ended last, well or not, and takes the place of the
// newest step: nothing after it is counted or touched. With it, a job that fell back from a damaged
// checkpoint does not keep that one in place of its own, and a failed save's space is freed.
Status Prune(Storage& storage, const std::string& output_folder, int keep,
             std::optional<int64_t> last_save = std::nullopt);

}  // namespace oarlock::checkpoint
