#pragma once

#include <cstddef>
#include <vector>

namespace oarlock::graph {

// A block that is in use from op `first` to op `last`, both included.
struct Lifetime {
  size_t bytes;
  int first;
  int last;
};

struct MemoryPlan {
  // For each block, a multiple of kAlignment.
  std::vector<size_t> offsets;
  size_t bytes = 0;
};

// Lays blocks out in one arena so that no two which are in use together overlap.
MemoryPlan PlanMemory(const std::vector<Lifetime>& blocks);

}  // namespace oarlock::graph
