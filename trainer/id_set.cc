#include "trainer/id_set.h"

#include <bit>
#include <numeric>

namespace oarlock::trainer {

void IdSet::Build(std::span<const std::span<const uint64_t>> lists) {
  size_t total = 0;
  for (const auto& list : lists) total += list.size();
  constexpr int32_t kEmpty = -1;
  // Sparse enough that a probe seldom meets another id, which the branch predictor cannot foresee.
  slots_.assign(std::bit_ceil(4 * total + 1), kEmpty);
  const size_t mask = slots_.size() - 1;
  seen_.resize(total + 1);
  places_.resize(total);

  int32_t distinct = 0;
  int32_t* place = places_.data();
  for (const auto& list : lists) {
    for (const uint64_t id : list) {
      // Whether an id is new is a coin's toss, so it is written down first and found either way.
      seen_[distinct] = id;
      size_t slot = MixId(id) & mask;
      int32_t found = 0;
      for (;; slot = (slot + 1) & mask) {
        found = slots_[slot] == kEmpty ? distinct : slots_[slot];
        if (seen_[found] == id) break;
      }
      *place++ = slots_[slot] = found;
      distinct += found == distinct ? 1 : 0;
    }
  }

  ranks_.resize(distinct);
  starts_.fill(0);
  for (int32_t i = 0; i < distinct; ++i) ++starts_[(ranks_[i] = BucketOf(seen_[i])) + 1];
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
  std::array<int32_t, kBuckets + 1> next = starts_;
  ids_.resize(distinct);
  for (int32_t i = 0; i < distinct; ++i) ids_[ranks_[i] = next[ranks_[i]]++] = seen_[i];
  counts_.assign(distinct, 0);
  for (int32_t& each : places_) ++counts_[each = ranks_[each]];
}

}  // namespace oarlock::trainer
