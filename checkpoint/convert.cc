#include "checkpoint/convert.h"

#include <algorithm>
#include <vector>

#include "checkpoint/combined.h"
#include "checkpoint/id_order.h"
#include "checkpoint/layout.h"
#include "checkpoint/manifest.h"
#include "checkpoint/per_variable.h"

namespace oarlock::checkpoint {
namespace {

// No job has this generation, so a job's shards are never taken for a conversion's debris.
constexpr int64_t kGeneration = 0;

proto::Manifest ManifestOfPlainFile(const Reader& file) {
  proto::Manifest manifest;
  for (const auto& [name, shape] : file.tensors()) {
    if (!FloatingType(file.encoding(name).type)) continue;
    proto::Variable& variable = *manifest.add_variables();
    variable.set_name(name);
    variable.set_kind(proto::Variable::PARAMETER);
    variable.mutable_shape()->Assign(shape.begin(), shape.end());
  }
  return manifest;
}

Status Exists(const std::string& target) {
  return BadInput("{}: already exists; remove it or name another target", target);
}

// Empties a folder that holds only what an interrupted conversion left, and refuses any other.
Status ClearDebris(Storage& storage, const std::string& folder) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, storage.List(folder));
  const auto is_debris = [](const std::string& name) {
    return IsPartialName(name) || IsShardFileOf(name, kGeneration);
  };
  if (!std::ranges::all_of(names, is_debris)) return Exists(folder);
  for (const std::string& name : names) RETURN_IF_ERROR(storage.Remove(JoinPath(folder, name)));
  return OkStatus();
}

Status WritePerVariable(Storage& storage, const std::string& folder, proto::Manifest manifest,
                        const Reader& source) {
  manifest.clear_shards();
  for (const proto::Variable& variable : manifest.variables()) {
    ASSIGN_OR_RETURN(*manifest.add_shards(),
                     WriteShardFile(storage, folder, manifest.step(), kGeneration, variable,
                                    WholeOutline(variable, source), ChunksOf(source)));
  }
  return WriteManifest(storage, folder, manifest);
}

}  // namespace

Status Convert(Storage& storage, const Reader& source, const std::string& target,
               proto::CheckpointPolicy::Layout layout, Wanted wanted) {
  proto::Manifest manifest =
      Stamped(source.manifest() != nullptr ? *source.manifest() : ManifestOfPlainFile(source));
  if (wanted == Wanted::kValues) {
    for (proto::Variable& variable : *manifest.mutable_variables()) {
      variable.clear_slots();
      variable.clear_slot_age();
      variable.clear_table();
    }
  }
  RETURN_IF_ERROR(CheckHolds(source, manifest.variables(), wanted));
  for (const auto& [name, shape] : source.tensors()) RETURN_IF_ERROR(CheckIdOrder(source, name));

  const Storage::Entry entry = storage.Find(target);
  if (layout == proto::CheckpointPolicy::COMBINED) {
    if (entry != Storage::Entry::kMissing) return Exists(target);
    return WriteCombined(storage, target, std::move(manifest), source);
  }
  if (entry == Storage::Entry::kFile) return Exists(target);
  RETURN_IF_ERROR(ClearDebris(storage, target));
  Status written = WritePerVariable(storage, target, std::move(manifest), source);
  // The first error is the one to report, and a later try clears whatever stays.
  if (!written.ok() && ClearDebris(storage, target).ok() && entry == Storage::Entry::kMissing) {
    storage.Remove(target).IgnoreError();
  }
  return written;
}

}  // namespace oarlock::checkpoint
