#include "checkpoint/chunks.h"

#include <algorithm>
#include <vector>

#include "checkpoint/integrity.h"
#include "checkpoint/table.h"

namespace oarlock::checkpoint {

proto::ShardFile Outline(const proto::Variable& variable, int64_t begin, int64_t end) {
  proto::ShardFile outline;
  outline.set_variable(variable.name());
  outline.set_begin(begin);
  outline.set_end(end);
  return outline;
}

proto::ShardFile WholeOutline(const proto::Variable& variable, const Reader& source) {
  if (!IsTable(variable)) return Outline(variable, 0, ElementCount(ShapeOf(variable)));
  proto::ShardFile outline = Outline(variable, 0, kBuckets);
  const auto copy_sizes = [&](SavedTensor::Role ids, auto& target) {
    const auto sizes = source.BucketSizes(TableTensorName(variable.name(), ids));
    target.Assign(sizes.begin(), sizes.end());
  };
  copy_sizes(SavedTensor::Role::kIds, *outline.mutable_rows());
  if (Admits(variable)) copy_sizes(SavedTensor::Role::kSightedIds, *outline.mutable_sighted());
  return outline;
}

ChunkSource ChunksOf(const Reader& reader) {
  return [&reader, buffer = std::vector<float>()](const SavedTensor& tensor, int64_t offset,
                                                  size_t count) mutable -> StatusOr<Bytes> {
    buffer.resize(count / sizeof(float));
    const std::span<std::byte> bytes = std::as_writable_bytes(std::span(buffer));
    RETURN_IF_ERROR(tensor.integer() ? reader.ReadStored(tensor.name, offset, bytes)
                                     : reader.Read(tensor.name, offset / sizeof(float), buffer));
    return Bytes(bytes);
  };
}

StatusOr<std::string> CopyChunks(const SavedTensor& tensor, int64_t first,
                                 const ChunkSource& source, WritableFile* file) {
  std::string checksums;
  const int64_t bytes = tensor.bytes();
  for (int64_t at = 0; at < bytes; at += kChunkBytes) {
    ASSIGN_OR_RETURN(const Bytes chunk, source(tensor, at, std::min(kChunkBytes, bytes - at)));
    checksums += ChunkChecksum(chunk);
    const std::span values(reinterpret_cast<const float*>(chunk.data()),
                           tensor.integer() ? 0 : chunk.size() / sizeof(float));
    if (const auto bad = FirstNonFinite(values)) {
      return Error(StatusCode::kFailedPrecondition, "element {} of '{}' is {}",
                   first + at / sizeof(float) + *bad, tensor.name, values[*bad]);
    }
    if (file != nullptr) RETURN_IF_ERROR(file->Append(chunk));
  }
  return checksums;
}

}  // namespace oarlock::checkpoint
