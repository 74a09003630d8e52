#include "checkpoint/per_variable.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <vector>

#include "checkpoint/integrity.h"
#include "checkpoint/layout.h"
#include "checkpoint/manifest.h"

namespace oarlock::checkpoint {
namespace {

// What would be bad input in a user's file is damage in one that Oarlock wrote. A failure of the
// storage itself stays what it is, since falling back to an older checkpoint would not mend it.
Status AsDamage(const Status& status) {
  if (!absl::IsInvalidArgument(status) && !absl::IsNotFound(status)) return status;
  return {StatusCode::kDataLoss, status.message()};
}

class PerVariableReader final : public Reader {
 public:
  PerVariableReader(Storage& storage, std::string path, proto::Manifest manifest)
      : storage_(storage), path_(std::move(path)), manifest_(std::move(manifest)) {}

  Status Index() {
    ASSIGN_OR_RETURN(index_, IndexTensors(manifest_));
    for (const auto& [name, shape] : index_.shapes) {
      encodings_[name] = {kFloat32Type, ElementCount(shape) * int64_t{sizeof(float)}};
    }
    return OkStatus();
  }

  const std::string& path() const override { return path_; }
  const proto::Manifest* manifest() const override { return &manifest_; }
  const std::map<std::string, Shape>& tensors() const override { return index_.shapes; }
  const Encoding& encoding(const std::string& tensor) const override {
    return encodings_.at(tensor);
  }

  Status ReadStored(const std::string& tensor, int64_t offset,
                    std::span<std::byte> bytes) const override {
    OARLOCK_CHECK(offset >= 0 && offset + std::ssize(bytes) <= encoding(tensor).bytes);
    const std::vector<Extent>& extents = index_.extents.at(tensor);
    std::vector<std::byte> whole;
    while (!bytes.empty()) {
      const Extent& extent = *std::ranges::upper_bound(extents, offset, {}, &Extent::end);
      const int64_t skipped = (offset - extent.begin) % kChunkBytes;
      const int64_t start = offset - skipped;
      const int64_t length = std::min(kChunkBytes, extent.end - start);
      const int64_t wanted = std::min<int64_t>(length - skipped, bytes.size());
      if (wanted == length) {
        RETURN_IF_ERROR(ReadChunk(tensor, extent, start, bytes.first(length)));
      } else {
        whole.resize(length);
        RETURN_IF_ERROR(ReadChunk(tensor, extent, start, whole));
        std::copy_n(whole.begin() + skipped, wanted, bytes.begin());
      }
      offset += wanted;
      bytes = bytes.subspan(wanted);
    }
    return OkStatus();
  }

 private:
  // Few, because a checkpoint may have more files than a process may open.
  static constexpr int kOpenShards = 16;

  struct Cached {
    int number = -1;
    std::shared_ptr<const OpenedShard> shard;
  };

  StatusOr<std::shared_ptr<const OpenedShard>> Shard(int number) const {
    Cached& cached = cache_[number % kOpenShards];
    if (const std::lock_guard lock(mutex_); cached.number == number) return cached.shard;
    ASSIGN_OR_RETURN(OpenedShard opened, OpenShard(storage_, path_, manifest_.shards(number)));
    const std::lock_guard lock(mutex_);
    cached = {number, std::make_shared<OpenedShard>(std::move(opened))};
    return cached.shard;
  }

  Status ReadChunk(const std::string& tensor, const Extent& extent, int64_t start,
                   std::span<std::byte> chunk) const {
    const auto opened = Shard(extent.shard);
    if (!opened.ok()) return WithContext(opened.status(), fmt::format("reading '{}'", tensor));
    const OpenedShard& shard = **opened;
    const int64_t within = start - extent.begin;
    const int64_t position = shard.header.tensors.at(tensor).offset + within;
    RETURN_IF_ERROR(shard.file->ReadAt(position, chunk));
    if (ChunkChecksum(chunk) ==
        extent.checksums.substr(within / kChunkBytes * kChecksumBytes, kChecksumBytes)) {
      return OkStatus();
    }
    return Error(StatusCode::kDataLoss,
                 "reading '{}': {}: is damaged: bytes {} to {} do not match their checksum", tensor,
                 shard.path, position, position + chunk.size());
  }

  Storage& storage_;
  const std::string path_;
  const proto::Manifest manifest_;
  TensorIndex index_;
  std::map<std::string, Encoding> encodings_;
  mutable std::mutex mutex_;  // Guards cache_.
  mutable std::array<Cached, kOpenShards> cache_;
};

StatusOr<Header> ReadRecordedHeader(const ReadableFile& file, const proto::ShardFile& shard) {
  if (file.size() != shard.file_bytes()) {
    return BadInput("it has {} bytes, not {}", file.size(), shard.file_bytes());
  }
  ASSIGN_OR_RETURN(Header header, ReadHeader(file));
  if (header.checksum != shard.header_checksum()) {
    return BadInput("its header does not match its checksum, and says '{:.200}' at step {:.20}",
                    header.metadata["variable"], header.metadata["step"]);
  }
  for (const proto::ShardFile::Tensor& tensor : shard.tensors()) {
    const auto found = header.tensors.find(tensor.name());
    if (found == header.tensors.end() || found->second.type != kFloat32Type ||
        ElementCount(found->second.shape) != shard.end() - shard.begin()) {
      return BadInput("it does not hold what the manifest says of '{}'", tensor.name());
    }
  }
  return header;
}

}  // namespace

StatusOr<OpenedShard> OpenShard(Storage& storage, const std::string& checkpoint,
                                const proto::ShardFile& shard) {
  std::string path = JoinPath(checkpoint, shard.file());
  auto file = storage.Open(path);
  RETURN_IF_ERROR(AsDamage(file.status()));
  StatusOr<Header> header = ReadRecordedHeader(**file, shard);
  if (absl::IsInvalidArgument(header.status())) {
    return AsDamage(WithContext(header.status(), path + ": is damaged or is another file"));
  }
  RETURN_IF_ERROR(header.status());
  return OpenedShard{std::move(path), *std::move(file), *std::move(header)};
}

StatusOr<std::unique_ptr<Reader>> OpenPerVariable(Storage& storage, const std::string& checkpoint) {
  ASSIGN_OR_RETURN(proto::Manifest manifest, LoadManifest(storage, checkpoint));
  auto reader = std::make_unique<PerVariableReader>(storage, checkpoint, std::move(manifest));
  RETURN_IF_ERROR(AsDamage(WithContext(reader->Index(), ManifestPath(checkpoint))));
  return reader;
}

}  // namespace oarlock::checkpoint
