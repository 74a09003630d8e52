#include "checkpoint/checked_reader.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <vector>

#include "checkpoint/index.h"
#include "checkpoint/integrity.h"

namespace oarlock::checkpoint {
namespace {

// The last few chunks of which only a part was wanted. A table's shards and buckets begin
// anywhere, so whoever reads on from there needs the rest.
class ChunkCache {
 public:
  using Key = std::pair<const Extent*, int64_t>;
  using Chunk = std::shared_ptr<const std::vector<std::byte>>;

  Chunk Find(Key key) {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find(entries_, key, &Entry::first);
    return found == entries_.end() ? nullptr : found->second;
  }

  void Add(Key key, Chunk chunk) {
    const std::lock_guard lock(mutex_);
    entries_[added_++ % entries_.size()] = {key, std::move(chunk)};
  }

 private:
  using Entry = std::pair<Key, Chunk>;

  std::mutex mutex_;  // Guards the rest.
  std::array<Entry, 16> entries_;
  size_t added_ = 0;
};

class CheckedReader final : public Reader {
 public:
  CheckedReader(std::string path, proto::Manifest manifest, ShardLocator locate)
      : path_(std::move(path)), manifest_(std::move(manifest)), locate_(std::move(locate)) {}

  Status Index() {
    ASSIGN_OR_RETURN(index_, IndexTensors(manifest_));
    return OkStatus();
  }

  const std::string& path() const override { return path_; }
  const proto::Manifest* manifest() const override { return &manifest_; }
  const std::map<std::string, Shape>& tensors() const override { return index_.shapes; }
  const Encoding& encoding(const std::string& tensor) const override {
    return index_.places.at(tensor).encoding;
  }

  Status ReadStored(const std::string& tensor, int64_t offset,
                    std::span<std::byte> bytes) const override {
    OARLOCK_CHECK(offset >= 0 && offset + std::ssize(bytes) <= encoding(tensor).bytes);
    const std::vector<Extent>& extents = index_.places.at(tensor).extents;
    while (!bytes.empty()) {
      const Extent& extent = *std::ranges::upper_bound(extents, offset, {}, &Extent::end);
      const int64_t skipped = (offset - extent.begin) % kChunkBytes;
      const int64_t start = offset - skipped;
      const int64_t length = std::min(kChunkBytes, extent.end - start);
      const int64_t wanted = std::min<int64_t>(length - skipped, bytes.size());
      if (wanted == length) {
        RETURN_IF_ERROR(ReadChunk(tensor, extent, start, bytes.first(length)));
      } else {
        ChunkCache::Chunk whole = cache_.Find({&extent, start});
        if (whole == nullptr) {
          const auto fresh = std::make_shared<std::vector<std::byte>>(length);
          RETURN_IF_ERROR(ReadChunk(tensor, extent, start, *fresh));
          cache_.Add({&extent, start}, whole = fresh);
        }
        std::copy_n(whole->begin() + skipped, wanted, bytes.begin());
      }
      offset += wanted;
      bytes = bytes.subspan(wanted);
    }
    return OkStatus();
  }

  std::optional<std::string> RecordedChecksums(const std::string& tensor) const override {
    std::string checksums;
    for (const Extent& extent : index_.places.at(tensor).extents) {
      if (extent.begin % kChunkBytes != 0 && extent.begin < extent.end) return std::nullopt;
      checksums += extent.checksums;
    }
    return checksums;
  }

  std::span<const int64_t> BucketSizes(const std::string& tensor) const override {
    return index_.places.at(tensor).bucket_sizes;
  }

  Status CheckShard(int number) const override { return Locate(number).status(); }

 private:
  StatusOr<std::shared_ptr<const TensorFile>> Locate(int number) const {
    ASSIGN_OR_RETURN(auto located, locate_(number, manifest_.shards(number)));
    const auto& entries = located->header.tensors;
    for (const SavedTensor& tensor : index_.shards[number]) {
      const auto found = entries.find(tensor.name);
      if (found == entries.end() || found->second.type != tensor.type() ||
          found->second.bytes != tensor.bytes()) {
        return Error(StatusCode::kDataLoss,
                     "{}: is damaged: it does not hold what the manifest says of '{}'",
                     located->path, tensor.name);
      }
    }
    return located;
  }

  Status ReadChunk(const std::string& tensor, const Extent& extent, int64_t start,
                   std::span<std::byte> chunk) const {
    const auto located = Locate(extent.shard);
    if (!located.ok()) return WithContext(located.status(), fmt::format("reading '{}'", tensor));
    const auto& [path, file, header] = **located;
    const int64_t within = start - extent.begin;
    const int64_t position = header.tensors.at(tensor).offset + within;
    RETURN_IF_ERROR(file->ReadAt(position, chunk));
    if (ChunkChecksum(chunk) ==
        extent.checksums.substr(within / kChunkBytes * kChecksumBytes, kChecksumBytes)) {
      return OkStatus();
    }
    return Error(StatusCode::kDataLoss,
                 "reading '{}': {}: is damaged: bytes {} to {} do not match their checksum", tensor,
                 path, position, position + chunk.size());
  }

  const std::string path_;
  const proto::Manifest manifest_;
  const ShardLocator locate_;
  TensorIndex index_;
  mutable ChunkCache cache_;
};

}  // namespace

Status CheckShardFiles(const Reader& reader) {
  for (int number = 0; number < reader.manifest()->shards_size(); ++number) {
    RETURN_IF_ERROR(reader.CheckShard(number));
  }
  return OkStatus();
}

StatusOr<std::unique_ptr<Reader>> MakeCheckedReader(std::string path, proto::Manifest manifest,
                                                    ShardLocator locate) {
  auto reader =
      std::make_unique<CheckedReader>(std::move(path), std::move(manifest), std::move(locate));
  RETURN_IF_ERROR(reader->Index());
  return reader;
}

}  // namespace oarlock::checkpoint
