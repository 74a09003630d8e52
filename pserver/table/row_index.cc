#include "pserver/table/row_index.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>
#include <utility>

#include "base/ids.h"

namespace oarlock::pserver {

RowIndex::RowIndex(int bucket) {
  static std::array<Entry, 2> empty = {};  // Never written: its limit is zero.
  entries_ = empty.data();
  // The odd multiplier spreads any pserver's range of buckets over the whole doubling.
  most_load_ = 0.4F * std::exp2(static_cast<float>(bucket * 159 % kBuckets) / kBuckets);
}

bool RowIndex::Grow(Arena& arena) {
  if (shift_ == 0) return false;
  const int shift = std::min(shift_ - 1, 29);
  const size_t capacity = size_t{1} << (32 - shift);
  Memory memory = arena.Allocate(capacity * sizeof(Entry));
  if (memory == nullptr) return false;
  const std::span<const Entry> old(entries_, size_t{mask()} + 1);
  std::swap(memory, memory_);
  entries_ = reinterpret_cast<Entry*>(memory_.get());
  shift_ = shift;
  limit_ = static_cast<uint32_t>(static_cast<float>(capacity) * most_load_);
  // Whether an entry is used is a coin's toss, so they are sifted without a branch.
  std::array<Entry, 256> used{};
  for (size_t first = 0; first < old.size(); first += used.size()) {
    size_t count = 0;
    for (const Entry entry : old.subspan(first, std::min(used.size(), old.size() - first))) {
      used[count] = entry;
      count += entry.used();
    }
    for (const Entry entry : std::span(used).first(count)) Place(entry);
  }
  return true;
}

// Later entries move back into the hole, so that eviction leaves no tombstones.
void RowIndex::Erase(uint64_t hash, RowNumber row) {
  uint32_t hole = TagOf(hash) >> shift_;
  while (entries_[hole].row() != row) hole = Next(hole);
  for (uint32_t place = Next(hole); entries_[place].used(); place = Next(place)) {
    const uint32_t home = entries_[place].tag >> shift_;
    if (((place - home) & mask()) >= ((place - hole) & mask())) {
      entries_[std::exchange(hole, place)] = entries_[place];
    }
  }
  entries_[hole] = {};
  --size_;
}

}  // namespace oarlock::pserver
