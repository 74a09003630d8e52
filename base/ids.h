// Where the rows of a table live. This is part of the checkpoint format.
#pragma once

#include <cstdint>

namespace oarlock {

// A table is split among pservers and threads, capped, and summed for norms only at buckets, so
// that no result depends on how it was split.
inline constexpr int kBuckets = 256;

// SplitMix64's finalizer: one to one, and even for ids that count up.
constexpr uint64_t MixId(uint64_t id) {
  id = (id ^ (id >> 30)) * 0xbf58476d1ce4e5b9;
  id = (id ^ (id >> 27)) * 0x94d049bb133111eb;
  return id ^ (id >> 31);
}

constexpr int BucketOf(uint64_t id) { return static_cast<int>(MixId(id) >> 56); }

// Buckets [begin, end). With more pservers than buckets, some ranges are empty.
struct BucketRange {
  int begin = 0;
  int end = kBuckets;

  constexpr int size() const { return end - begin; }
  constexpr bool Holds(int bucket) const { return begin <= bucket && bucket < end; }
};

constexpr BucketRange BucketsOf(int pserver, int pservers) {
  return {kBuckets * pserver / pservers, kBuckets * (pserver + 1) / pservers};
}

}  // namespace oarlock
