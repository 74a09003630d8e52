#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "base/ids.h"

namespace oarlock::trainer {

// The distinct ids of a batch, in order of bucket and then of first appearance, so that each
// pserver's are together and the order is the same for any number of pservers.
class IdSet {
 public:
  // Takes the lists as one, end to end.
  void Build(std::span<const std::span<const uint64_t>> lists);

  std::span<const uint64_t> ids() const { return ids_; }
  // How often each appears.
  std::span<const int32_t> counts() const { return counts_; }
  // For each id of the lists in turn, its place in ids().
  std::span<const int32_t> places() const { return places_; }
  // Where a bucket's ids begin; kBuckets gives the end.
  int32_t StartOf(int bucket) const { return starts_[bucket]; }

 private:
  std::vector<uint64_t> ids_;
  std::vector<int32_t> counts_;
  std::vector<int32_t> places_;
  std::array<int32_t, kBuckets + 1> starts_{};

  // Scratch. Open addressing, over the ids in order of first appearance.
  std::vector<int32_t> slots_;
  std::vector<uint64_t> seen_;
  std::vector<int32_t> ranks_;
};

}  // namespace oarlock::trainer
