#include "checkpoint/inspect.h"

#include <algorithm>

#include "checkpoint/id_order.h"
#include "checkpoint/integrity.h"
#include "checkpoint/safetensors.h"

namespace oarlock::checkpoint {
namespace {

class Problems {
 public:
  // Keeps damage, and returns any other error.
  Status Note(const Status& status) {
    if (!absl::IsDataLoss(status)) return status;
    // A missing file fails each of its chunks in the same words.
    if (!full() && (found.empty() || found.back() != MessageOf(status))) {
      found.push_back(MessageOf(status));
    }
    return OkStatus();
  }

  bool full() const { return found.size() >= kMostProblems; }

  std::vector<std::string> found;
};

Status CheckChunks(const Reader& reader, const std::string& name, std::span<float> buffer,
                   Problems& problems) {
  const Encoding& encoding = reader.encoding(name);
  const bool floating = FloatingType(encoding.type).has_value();
  const int64_t total = floating ? ElementCount(reader.tensors().at(name)) : encoding.bytes;
  const int64_t stride = floating ? kChunkElements : kChunkBytes;
  for (int64_t at = 0; at < total && !problems.full(); at += stride) {
    const size_t count = std::min(stride, total - at);
    RETURN_IF_ERROR(problems.Note(
        floating ? reader.Read(name, at, buffer.first(count))
                 : reader.ReadStored(name, at, std::as_writable_bytes(buffer).first(count))));
  }
  return OkStatus();
}

bool IsEmpty(const proto::ShardFile& shard) {
  return std::ranges::all_of(shard.tensors(), &std::string::empty,
                             &proto::ShardFile::Tensor::checksums);
}

}  // namespace

StatusOr<std::vector<std::string>> FindDamage(const Reader& reader) {
  Problems problems;
  std::vector<float> buffer(kChunkElements);
  for (const auto& [name, shape] : reader.tensors()) {
    const size_t before = problems.found.size();
    RETURN_IF_ERROR(CheckChunks(reader, name, buffer, problems));
    if (problems.found.size() == before && !problems.full()) {
      RETURN_IF_ERROR(problems.Note(CheckIdOrder(reader, name)));
    }
  }
  // No read opens the file of an empty shard.
  const proto::Manifest* manifest = reader.manifest();
  for (int number = 0; manifest != nullptr && number < manifest->shards_size(); ++number) {
    if (IsEmpty(manifest->shards(number)))
      RETURN_IF_ERROR(problems.Note(reader.CheckShard(number)));
  }
  return std::move(problems.found);
}

}  // namespace oarlock::checkpoint
