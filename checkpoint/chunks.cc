#include "checkpoint/chunks.h"

#include <algorithm>
#include <vector>

#include "checkpoint/integrity.h"
#include "checkpoint/manifest.h"

namespace oarlock::checkpoint {

Range Whole(const proto::Variable& variable) {
  return {variable, 0, ElementCount(ShapeOf(variable))};
}

ChunkSource ChunksOf(const Reader& reader, const proto::Variable& variable) {
  return [&reader, names = TensorNames(variable), buffer = std::vector<float>()](
             size_t tensor, int64_t begin, size_t count) mutable -> StatusOr<Chunk> {
    RETURN_IF_ERROR(names.status());
    buffer.resize(count);
    RETURN_IF_ERROR(reader.Read(names->at(tensor), begin, buffer));
    return Chunk(buffer);
  };
}

StatusOr<proto::ShardFile> CopyChunks(const Range& range, const ChunkSource& source,
                                      WritableFile* file) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, TensorNames(range.variable));
  OARLOCK_CHECK(range.begin >= 0 && range.begin % kChunkElements == 0);
  OARLOCK_CHECK(range.begin <= range.end && range.end <= Whole(range.variable).end);
  proto::ShardFile record;
  record.set_variable(range.variable.name());
  record.set_begin(range.begin);
  record.set_end(range.end);
  for (size_t i = 0; i < names.size(); ++i) {
    proto::ShardFile::Tensor& tensor = *record.add_tensors();
    tensor.set_name(names[i]);
    for (int64_t at = range.begin; at < range.end; at += kChunkElements) {
      ASSIGN_OR_RETURN(const Chunk chunk, source(i, at, std::min(kChunkElements, range.end - at)));
      tensor.mutable_checksums()->append(ChunkChecksum(std::as_bytes(chunk)));
      if (const auto bad = FirstNonFinite(chunk)) {
        return Error(StatusCode::kFailedPrecondition, "element {} of '{}' is {}", at + *bad,
                     names[i], chunk[*bad]);
      }
      if (file != nullptr) RETURN_IF_ERROR(file->Append(std::as_bytes(chunk)));
    }
  }
  return record;
}

}  // namespace oarlock::checkpoint
