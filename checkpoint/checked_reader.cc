#include "checkpoint/checked_reader.h"

#include <algorithm>
#include <vector>

#include "checkpoint/integrity.h"
#include "checkpoint/manifest.h"

namespace oarlock::checkpoint {
namespace {

class CheckedReader final : public Reader {
 public:
  CheckedReader(std::string path, proto::Manifest manifest, ShardLocator locate)
      : path_(std::move(path)), manifest_(std::move(manifest)), locate_(std::move(locate)) {}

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

  std::optional<std::string> RecordedChecksums(const std::string& tensor) const override {
    std::string checksums;
    for (const Extent& extent : index_.extents.at(tensor)) checksums += extent.checksums;
    return checksums;
  }

 private:
  Status ReadChunk(const std::string& tensor, const Extent& extent, int64_t start,
                   std::span<std::byte> chunk) const {
    const auto located = locate_(extent.shard, manifest_.shards(extent.shard));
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
  std::map<std::string, Encoding> encodings_;
};

}  // namespace

Status CheckHeaderHolds(const Header& header, const proto::ShardFile& shard) {
  for (const proto::ShardFile::Tensor& tensor : shard.tensors()) {
    const auto found = header.tensors.find(tensor.name());
    if (found == header.tensors.end() || found->second.type != kFloat32Type ||
        ElementCount(found->second.shape) != shard.end() - shard.begin()) {
      return BadInput("it does not hold what the manifest says of '{}'", tensor.name());
    }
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
