#include "checkpoint/per_variable.h"

#include <array>
#include <mutex>
#include <set>
#include <vector>

#include "checkpoint/checked_reader.h"
#include "checkpoint/integrity.h"
#include "checkpoint/layout.h"
#include "checkpoint/manifest.h"

namespace oarlock::checkpoint {
namespace {

// It names the step and the range, so that its checksum tells this file from any other shard.
std::string ShardHeader(int64_t step, const proto::Variable& variable,
                        const proto::ShardFile& outline, const std::vector<SavedTensor>& tensors) {
  std::vector<TensorEntry> entries;
  entries.reserve(tensors.size());
  for (const SavedTensor& tensor : tensors) {
    entries.push_back({tensor.name, tensor.type(), tensor.shape});
  }
  return EncodeHeader(entries, {{"variable", variable.name()},
                                {"shape", ShapeText(ShapeOf(variable))},
                                {"begin", std::to_string(outline.begin())},
                                {"end", std::to_string(outline.end())},
                                {"step", std::to_string(step)}});
}

StatusOr<Header> ReadRecordedHeader(const ReadableFile& file, const proto::ShardFile& shard) {
  if (file.size() != shard.file_bytes()) {
    return BadInput("it has {} bytes, not {}", file.size(), shard.file_bytes());
  }
  ASSIGN_OR_RETURN(Header header, ReadHeader(file));
  if (header.checksum != shard.header_checksum()) {
    return BadInput("its header does not match its checksum, and says '{:.200}' at step {:.20}",
                    header.metadata["variable"], header.metadata["step"]);
  }
  return header;
}

StatusOr<TensorFile> OpenShard(Storage& storage, const std::string& folder,
                               const proto::ShardFile& shard) {
  std::string path = JoinPath(folder, shard.file());
  auto file = storage.Open(path);
  RETURN_IF_ERROR(AsDamage(file.status()));
  StatusOr<Header> header = ReadRecordedHeader(**file, shard);
  if (absl::IsInvalidArgument(header.status())) {
    return AsDamage(WithContext(header.status(), path + ": is damaged or is another file"));
  }
  RETURN_IF_ERROR(header.status());
  return TensorFile{std::move(path), *std::move(file), *std::move(header)};
}

// The shards read last. They are few, because a checkpoint may have more files than a process may
// open.
class ShardCache {
 public:
  ShardCache(Storage& storage, std::string folder)
      : storage_(storage), folder_(std::move(folder)) {}

  StatusOr<std::shared_ptr<const TensorFile>> Get(int number, const proto::ShardFile& shard) {
    Cached& cached = cache_[number % cache_.size()];
    if (const std::lock_guard lock(mutex_); cached.number == number) return cached.file;
    ASSIGN_OR_RETURN(TensorFile opened, OpenShard(storage_, folder_, shard));
    const std::lock_guard lock(mutex_);
    cached = {number, std::make_shared<TensorFile>(std::move(opened))};
    return cached.file;
  }

 private:
  struct Cached {
    int number = -1;
    std::shared_ptr<const TensorFile> file;
  };

  Storage& storage_;
  const std::string folder_;
  std::mutex mutex_;  // Guards cache_.
  std::array<Cached, 16> cache_;
};

Status CheckFileNames(const proto::Manifest& manifest) {
  std::set<std::string_view> files;
  for (const proto::ShardFile& shard : manifest.shards()) {
    const std::string& file = shard.file();
    if (!IsShardFileName(file)) {
      return BadInput("'{:.200}' is not the name of a shard in the checkpoint's folder", file);
    }
    if (!files.insert(file).second) return BadInput("{} is listed twice", file);
  }
  return OkStatus();
}

}  // namespace

StatusOr<proto::ShardFile> WriteShardFile(Storage& storage, const std::string& folder, int64_t step,
                                          int64_t generation, const proto::Variable& variable,
                                          proto::ShardFile outline, const ChunkSource& source) {
  ASSIGN_OR_RETURN(const std::vector<SavedTensor> tensors, TensorsIn(variable, outline));
  const std::string header = ShardHeader(step, variable, outline, tensors);
  proto::ShardFile record = std::move(outline);
  record.set_file(ShardFileName(variable.name(), record.begin(), record.end(), generation));
  record.set_header_checksum(Crc32c(BytesOf(header)));
  record.set_file_bytes(std::ssize(header));
  ASSIGN_OR_RETURN(const auto file, storage.Create(JoinPath(folder, record.file())));
  RETURN_IF_ERROR(file->Append(BytesOf(header)));
  for (const SavedTensor& tensor : tensors) {
    proto::ShardFile::Tensor& copied = *record.add_tensors();
    copied.set_name(tensor.name);
    ASSIGN_OR_RETURN(
        *copied.mutable_checksums(),
        CopyChunks(tensor, IsTable(variable) ? 0 : record.begin(), source, file.get()));
    record.set_file_bytes(record.file_bytes() + tensor.bytes());
  }
  RETURN_IF_ERROR(file->Commit());
  return record;
}

Status WriteManifest(Storage& storage, const std::string& folder, const proto::Manifest& manifest) {
  // What is checked is what a restore will decode.
  ASSIGN_OR_RETURN(const std::string text, EncodeManifest(manifest));
  ASSIGN_OR_RETURN(proto::Manifest decoded, DecodeManifest(text));
  ASSIGN_OR_RETURN(const auto shards, OpenShards(storage, folder, std::move(decoded)));
  RETURN_IF_ERROR(CheckShardFiles(*shards));
  return storage.WriteAll(ManifestPath(folder), text);
}

StatusOr<std::unique_ptr<Reader>> OpenShards(Storage& storage, const std::string& folder,
                                             proto::Manifest manifest) {
  RETURN_IF_ERROR(CheckFileNames(manifest));
  return MakeCheckedReader(
      folder, std::move(manifest),
      std::bind_front(&ShardCache::Get, std::make_shared<ShardCache>(storage, folder)));
}

StatusOr<std::unique_ptr<Reader>> OpenPerVariable(Storage& storage, const std::string& folder) {
  const std::string path = ManifestPath(folder);
  const StatusOr<std::string> text = storage.ReadAll(path, kMostManifestBytes);
  RETURN_IF_ERROR(AsDamage(text.status()));
  StatusOr<proto::Manifest> manifest = DecodeManifest(*text);
  RETURN_IF_ERROR(WithContext(manifest.status(), path));
  auto reader = OpenShards(storage, folder, *std::move(manifest));
  RETURN_IF_ERROR(AsDamage(WithContext(reader.status(), path)));
  return reader;
}

}  // namespace oarlock::checkpoint
