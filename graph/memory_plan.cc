#include "graph/memory_plan.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "base/memory.h"
#include "base/shape.h"

namespace oarlock::graph {
namespace {

// Best fit, over an arena that grows at its end.
class FreeList {
 public:
  size_t end() const { return end_; }

  size_t Take(size_t bytes) {
    auto best = gaps_.end();
    for (auto gap = gaps_.begin(); gap != gaps_.end(); ++gap) {
      if (gap->second >= bytes && (best == gaps_.end() || gap->second < best->second)) best = gap;
    }
    if (best == gaps_.end()) {
      Give(end_, bytes);  // It joins any gap at the old end.
      best = std::prev(gaps_.end());
      end_ = best->first + bytes;
      best->second = bytes;
    }
    const auto [offset, room] = *best;
    gaps_.erase(best);
    if (room > bytes) gaps_[offset + bytes] = room - bytes;
    return offset;
  }

  void Give(size_t offset, size_t bytes) {
    if (const auto next = gaps_.extract(offset + bytes)) bytes += next.mapped();
    const auto gap = gaps_.emplace(offset, bytes).first;
    if (gap == gaps_.begin()) return;
    if (const auto previous = std::prev(gap); previous->first + previous->second == offset) {
      previous->second += bytes;
      gaps_.erase(gap);
    }
  }

 private:
  std::map<size_t, size_t> gaps_;  // Offset to size.
  size_t end_ = 0;
};

}  // namespace

MemoryPlan PlanMemory(const std::vector<Lifetime>& blocks) {
  // At each op, blocks begin before any ends.
  std::vector<std::tuple<int, bool, size_t>> events;
  for (size_t block = 0; block < blocks.size(); ++block) {
    if (blocks[block].bytes == 0) continue;
    events.emplace_back(blocks[block].first, false, block);
    events.emplace_back(blocks[block].last, true, block);
  }
  std::ranges::sort(events);
  MemoryPlan plan = {.offsets = std::vector<size_t>(blocks.size())};
  FreeList arena;
  for (const auto& [op, ends, block] : events) {
    const size_t bytes = RoundUp(blocks[block].bytes, kAlignment);
    if (ends) {
      arena.Give(plan.offsets[block], bytes);
    } else {
      plan.offsets[block] = arena.Take(bytes);
    }
  }
  plan.bytes = arena.end();
  return plan;
}

}  // namespace oarlock::graph
