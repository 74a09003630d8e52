// Tensors on their way to a file, a chunk at a time, in either layout.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "base/status.h"
#include "base/storage.h"
#include "checkpoint/reader.h"
#include "proto/checkpoint.pb.h"

namespace oarlock::checkpoint {

// The record of a shard as far as it is known before its bytes are: elements [begin, end) of a
// variable, or those buckets of a table.
proto::ShardFile Outline(const proto::Variable& variable, int64_t begin, int64_t end);

// That of one shard with all that `source` has of the variable.
proto::ShardFile WholeOutline(const proto::Variable& variable, const Reader& source);

// Gives `count` bytes, from `offset` on, of one of a shard's tensors. They are valid until the next
// call.
using ChunkSource =
    std::function<StatusOr<Bytes>(const SavedTensor& tensor, int64_t offset, size_t count)>;

// For a whole variable. The reader must outlive it.
ChunkSource ChunksOf(const Reader& reader);

// Appends the tensor to `file`, if there is one, and returns its checksums. A value that is not
// finite is an error, which numbers the elements from `first`.
StatusOr<std::string> CopyChunks(const SavedTensor& tensor, int64_t first,
                                 const ChunkSource& source, WritableFile* file);

}  // namespace oarlock::checkpoint
