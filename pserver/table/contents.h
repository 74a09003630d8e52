#pragma once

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
  // to the cache. Index entries and rows are fetched ahead, so that dozens of misses overlap.
  template <typename Use>
  void FindEach(std::span<const uint64_t> ids, int64_t words, const Use& use) const {
    constexpr size_t kAhead = 16;
    std::array<RowMap::Found, kAhead> guesses;
    for (size_t next = 0; next < ids.size() + 2 * kAhead; ++next) {
      if (next < ids.size()) MapOf(ids[next]).Prefetch(MixId(ids[next]));
      RowMap::Found& guess = guesses[next % kAhead];
      if (next >= 2 * kAhead) {
        const uint64_t id = ids[next - 2 * kAhead];
        use(next - 2 * kAhead, !guess.row || guess.row.id() == id ? guess : MapOf(id).Find(id));
      }
      if (next >= kAhead && next - kAhead < ids.size()) {
        const uint64_t id = ids[next - kAhead];
        guess = MapOf(id).Guess(MixId(id));
        if (guess.row)
          kernels::PrefetchRow(guess.row.payload() - Row::kIdWords, Row::kIdWords + words);
      }
    }
  }

 private:
  const RowMap& MapOf(uint64_t id) const { return (*this)[BucketOf(id)]; }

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
