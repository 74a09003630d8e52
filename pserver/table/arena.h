#pragma once

#include <cstddef>
#include <mutex>

#include "base/memory.h"

namespace oarlock::pserver {

// Zeroed blocks for the buckets of one table, on any thread. The first few MiB come from the heap,
// so that a small table costs little. Later ones are cut from slabs of huge pages that the buckets
// share. A slab goes when its last block does, so blocks should die in about the order they came.
class Arena {
 public:
  // Null if memory has run out. A block may outlive its arena.
  Memory Allocate(size_t bytes);
  static Memory FromHeap(size_t bytes);

 private:
  std::mutex mutex_;  // Guards all below.
  size_t total_ = 0;
  Memory slab_;
  size_t slab_bytes_ = 0;
  size_t used_ = 0;
};

}  // namespace oarlock::pserver
