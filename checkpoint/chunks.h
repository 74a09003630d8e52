// Tensors on their way to a file, a chunk at a time, in either layout.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "base/status.h"
#include "base/storage.h"
#include "checkpoint/reader.h"
#include "proto/checkpoint.pb.h"

namespace oarlock::checkpoint {

// Elements [begin, end) of a variable and of each of its slots. `begin` is a whole number of
// chunks.
struct Range {
  const proto::Variable& variable;
  int64_t begin;
  int64_t end;
};

Range Whole(const proto::Variable& variable);

using Chunk = std::span<const float>;

// Gives `count` elements, from `begin` on, of a variable's values (tensor 0) or of a slot. They are
// valid until the next call.
using ChunkSource = std::function<StatusOr<Chunk>(size_t tensor, int64_t begin, size_t count)>;

// The reader and the variable must outlive it.
ChunkSource ChunksOf(const Reader& reader, const proto::Variable& variable);

// Appends the range of the values and then of each slot to `file`, if there is one, and returns
// their record, which names no file. A value that is not finite is an error.
StatusOr<proto::ShardFile> CopyChunks(const Range& range, const ChunkSource& source,
                                      WritableFile* file);

}  // namespace oarlock::checkpoint
