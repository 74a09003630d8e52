#include "checkpoint/writer.h"

#include <algorithm>
#include <functional>
#include <tuple>
#include <vector>

#include "checkpoint/integrity.h"
#include "checkpoint/layout.h"
#include "checkpoint/manifest.h"
#include "checkpoint/per_variable.h"
#include "checkpoint/safetensors.h"

namespace oarlock::checkpoint {
namespace {

// It names the step and the range, so that its checksum tells this file from any other shard.
std::string ShardHeader(int64_t step, const ShardView& shard,
                        const std::vector<std::string>& names) {
  const Shape whole = ShapeOf(*shard.variable);
  const int64_t count = shard.end - shard.begin;
  std::vector<TensorEntry> entries;
  entries.reserve(names.size());
  for (const std::string& name : names) {
    entries.push_back({name, kFloat32Type, count == ElementCount(whole) ? whole : Shape{count}});
  }
  return EncodeHeader(entries, {{"variable", shard.variable->name()},
                                {"shape", ShapeText(whole)},
                                {"begin", std::to_string(shard.begin)},
                                {"end", std::to_string(shard.end)},
                                {"step", std::to_string(step)}});
}

// Appends `values`, which are the tensor's elements from `begin` on, and notes their checksums.
Status AppendTensor(WritableFile& file, int64_t begin, std::span<const float> values,
                    proto::ShardFile::Tensor& tensor) {
  for (size_t done = 0; done < values.size(); done += kChunkElements) {
    const auto chunk = values.subspan(done, std::min<size_t>(kChunkElements, values.size() - done));
    tensor.mutable_checksums()->append(ChunkChecksum(std::as_bytes(chunk)));
    if (const auto bad = FirstNonFinite(chunk)) {
      return Error(StatusCode::kFailedPrecondition, "element {} of '{}' is {}", begin + done + *bad,
                   tensor.name(), chunk[*bad]);
    }
    RETURN_IF_ERROR(file.Append(std::as_bytes(chunk)));
  }
  return OkStatus();
}

Status WriteShardFile(Storage& storage, const std::string& path, int64_t step,
                      const ShardView& shard, proto::ShardFile& record) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, TensorNames(*shard.variable));
  OARLOCK_CHECK(shard.tensors.size() == names.size());
  OARLOCK_CHECK(shard.begin >= 0 && shard.begin % kChunkElements == 0);
  OARLOCK_CHECK(shard.begin <= shard.end && shard.end <= ElementCount(ShapeOf(*shard.variable)));
  const size_t count = shard.end - shard.begin;
  const std::string header = ShardHeader(step, shard, names);
  record.set_header_checksum(Crc32c(BytesOf(header)));
  record.set_file_bytes(header.size() + names.size() * count * sizeof(float));

  ASSIGN_OR_RETURN(const auto file, storage.Create(path));
  RETURN_IF_ERROR(file->Append(BytesOf(header)));
  for (size_t i = 0; i < names.size(); ++i) {
    proto::ShardFile::Tensor& tensor = *record.add_tensors();
    tensor.set_name(names[i]);
    RETURN_IF_ERROR(AppendTensor(*file, shard.begin, {shard.tensors[i], count}, tensor));
  }
  return file->Commit();
}

Status WriteManifest(Storage& storage, const std::string& checkpoint,
                     const proto::Manifest& manifest) {
  // What is checked is what a restore will decode.
  ASSIGN_OR_RETURN(const std::string text, EncodeManifest(manifest));
  ASSIGN_OR_RETURN(const proto::Manifest decoded, DecodeManifest(text));
  RETURN_IF_ERROR(IndexTensors(decoded).status());
  for (const proto::ShardFile& shard : decoded.shards()) {
    RETURN_IF_ERROR(OpenShard(storage, checkpoint, shard).status());
  }
  return storage.WriteAll(ManifestPath(checkpoint), text);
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
  proto::ShardFile record;
  record.set_variable(shard.variable->name());
  record.set_begin(shard.begin);
  record.set_end(shard.end);
  record.set_file(ShardFileName(record.variable(), shard.begin, shard.end, generation));
  const std::string path = JoinPath(CheckpointPath(output_folder, step), record.file());
  const Status written = WriteShardFile(storage, path, step, shard, record);
  if (!written.ok()) return SaveFailure(written, step);
  return record;
}

StatusOr<std::string> Publish(Storage& storage, const std::string& output_folder,
                              proto::Manifest manifest) {
  OARLOCK_CHECK(manifest.step() >= 0);
  manifest.set_format_version(kFormatVersion);
  auto& variables = *manifest.mutable_variables();
  variables.erase(std::remove_if(variables.begin(), variables.end(), std::not_fn(IsSaved)),
                  variables.end());
  // So that the manifest does not depend on which pserver answered first.
  std::sort(manifest.mutable_shards()->pointer_begin(), manifest.mutable_shards()->pointer_end(),
            [](const proto::ShardFile* a, const proto::ShardFile* b) {
              return std::forward_as_tuple(a->variable(), a->begin()) <
                     std::forward_as_tuple(b->variable(), b->begin());
            });
  std::string checkpoint = CheckpointPath(output_folder, manifest.step());
  const Status written = WriteManifest(storage, checkpoint, manifest);
  if (!written.ok()) return SaveFailure(written, manifest.step());
  return checkpoint;
}

}  // namespace oarlock::checkpoint
