// Where each byte of a checkpoint lies, and what its manifest must say to describe a whole one.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/reader.h"
#include "checkpoint/saved_tensor.h"

namespace oarlock::checkpoint {

// Bytes [begin, end) of a tensor, which one of the manifest's shards holds. Its chunks count from
// `begin`.
struct Extent {
  int64_t begin;
  int64_t end;
  int shard;
  // Points into the manifest.
  std::string_view checksums;
};

struct TensorIndex {
  struct Place {
    Encoding encoding;
    // In order, with no gap or overlap.
    std::vector<Extent> extents;
    // For a table's ids, how many each bucket has.
    std::vector<int64_t> bucket_sizes;
  };

  std::map<std::string, Shape> shapes;
  std::map<std::string, Place> places;
  // What each shard holds.
  std::vector<std::vector<SavedTensor>> shards;
};

// Fails unless the shards cover every variable exactly, with a checksum for every chunk.
StatusOr<TensorIndex> IndexTensors(const proto::Manifest& manifest);

}  // namespace oarlock::checkpoint
