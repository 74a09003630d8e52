#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/ids.h"
#include "kernels/rows.h"
#include "proto/variable.pb.h"
#include "pserver/table/row_map.h"

namespace oarlock::pserver {

// A map for each of a range of buckets.
class BucketMaps {
 public:
  BucketMaps(BucketRange buckets, RowFormat format, Arenas& arenas);

  RowMap& operator[](int bucket) const { return *maps_[bucket - first_]; }
  std::span<const std::unique_ptr<RowMap>> all() const { return maps_; }

  // Calls use(index, found) for each id in turn, with the first `words` of its payload on their way
  // to the cache. Entries and rows are fetched in loops that do nothing else, so that the processor
  // overlaps as many walks of the page table as it can.
  template <typename Use>
  void FindEach(std::span<const uint64_t> ids, int64_t words, const Use& use) const {
    constexpr size_t kBlock = 64;
    std::array<uint64_t, kBlock> hashes{};
    std::array<const RowMap*, kBlock> maps{};
    std::array<RowMap::Found, kBlock> guesses;
    for (size_t first = 0; first < ids.size(); first += kBlock) {
      const size_t count = std::min(kBlock, ids.size() - first);
      for (size_t i = 0; i < count; ++i) {
        hashes[i] = MixId(ids[first + i]);
        maps[i] = &(*this)[BucketOf(ids[first + i])];
      }
      for (size_t i = 0; i < count; ++i) maps[i]->Prefetch(hashes[i]);
      for (size_t i = 0; i < count; ++i) guesses[i] = maps[i]->Guess(hashes[i]);
      for (const auto& [row, number] : std::span(guesses).first(count)) {
        if (row) kernels::PrefetchRow(row.payload() - Row::kIdWords, Row::kIdWords + words);
      }
      for (size_t i = 0; i < count; ++i) {
        const uint64_t id = ids[first + i];
        use(first + i,
            !guesses[i].row || guesses[i].row.id() == id ? guesses[i] : maps[i]->Find(id));
      }
    }
  }

 private:
  int first_;
  std::vector<std::unique_ptr<RowMap>> maps_;
};

// What a table shares with its snapshot.
struct TableContents {
  TableContents(proto::Variable table, BucketRange range);

  int64_t SlotWidth(int slot) const { return variable.slots(slot).row_wise() ? 1 : dim; }

  const proto::Variable variable;
  const BucketRange buckets;
  const int64_t dim;
  // A new row's slots, which follow its values in its payload.
  const std::vector<float> initial_slots;
  const int64_t row_words;

  Arenas arenas;
  BucketMaps rows;
  // Ids not yet admitted. It has no maps unless the table counts sightings.
  BucketMaps sightings;
  // From a cut until its snapshot has let go of every map.
  std::atomic<bool> cut = false;
};

}  // namespace oarlock::pserver
