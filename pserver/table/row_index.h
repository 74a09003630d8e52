#pragma once

#include <cstdint>

#include "pserver/table/row_store.h"

namespace oarlock::pserver {

// A bucket's hash table, with linear probing, from the MixId of an id to its row's number. An entry
// holds 32 bits of the hash, which is enough to move it without reading its row. The id itself is
// in the row, so none is reserved as a marker.
class RowIndex {
 public:
  // Each bucket doubles at a load of its own, so that they take turns as a table grows.
  explicit RowIndex(int bucket);

  // A probe often runs on into the next cache line. GCC drops a call that only prefetches.
  [[gnu::always_inline]] void Prefetch(uint64_t hash) const {
    const uint32_t home = TagOf(hash) >> shift_;
    __builtin_prefetch(entries_ + home);
    __builtin_prefetch(entries_ + ((home + 6) & mask()));
  }

  // The first row that may be of this hash and that `accept` accepts, or kNoRow.
  template <typename Accept>
  RowNumber Find(uint64_t hash, const Accept& accept) const {
    const uint32_t tag = TagOf(hash);
    for (uint32_t place = tag >> shift_; entries_[place].used(); place = Next(place)) {
      if (entries_[place].tag == tag && accept(entries_[place].row())) return entries_[place].row();
    }
    return kNoRow;
  }

  // Makes room for one more. False if memory has run out.
  [[nodiscard]] bool Reserve(Arena& arena) { return size_ < limit_ || Grow(arena); }
  void Insert(uint64_t hash, RowNumber row) {
    Place({TagOf(hash), row + 1});
    ++size_;
  }
  void Erase(uint64_t hash, RowNumber row);

  int64_t size() const { return size_; }

 private:
  struct Entry {
    bool used() const { return row_plus_one != 0; }
    RowNumber row() const { return row_plus_one - 1; }

    uint32_t tag;
    uint32_t row_plus_one;
  };

  // The bits just below those that chose the bucket.
  static uint32_t TagOf(uint64_t hash) { return static_cast<uint32_t>(hash >> 24); }
  uint32_t mask() const { return UINT32_MAX >> shift_; }
  uint32_t Next(uint32_t place) const { return (place + 1) & mask(); }

  void Place(Entry entry) {
    uint32_t place = entry.tag >> shift_;
    while (entries_[place].used()) place = Next(place);
    entries_[place] = entry;
  }
  bool Grow(Arena& arena);

  Entry* entries_;
  int shift_ = 31;
  uint32_t size_ = 0;
  uint32_t limit_ = 0;
  float most_load_;
  Memory memory_;
};

}  // namespace oarlock::pserver
