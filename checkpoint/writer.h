// Saving. Pservers write shards, in parallel; once all are durable the coordinator publishes them,
// and only then does the checkpoint exist.
#pragma once

#include <cstdint>
#include <functional>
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

// Elements [begin, end) of a variable that is not a table. `begin` is a whole number of chunks.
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
// publishes them in the layout of the manifest's job, with the format version and without variables
// that are not saved. For the combined layout it copies the shards into one file, a chunk at a
// time, and then removes them. Any earlier checkpoint of this step is replaced, whatever its
// layout. Returns the checkpoint's path.
StatusOr<std::string> Publish(Storage& storage, const std::string& output_folder,
                              proto::Manifest manifest);

struct Retention {
  // How many of the newest steps to keep.
  int keep = 1;
  // The step of the save that ended last, well or not. It takes the place of the newest step:
  // nothing after it is counted or touched. With it, a job that fell back from a damaged checkpoint
  // does not keep that one in place of its own, and a failed save's space is freed.
  std::optional<int64_t> last_save;
  // Spares the checkpoints of older steps. May be empty.
  std::function<bool(int64_t step)> also_keep;
};

// Removes the checkpoints that `retention` does not keep, and the debris of failed saves at or
// before the newest one's step. Shards of later steps may be written meanwhile, but Publish must
// not run.
//
// A checkpoint does not count towards `keep` if its manifest or a header is damaged, or a file is
// cut or missing. Before an older one goes, every byte of the newest is checked too, unless it is
// that of `last_save`.
Status Prune(Storage& storage, const std::string& output_folder, const Retention& retention);

}  // namespace oarlock::checkpoint
