#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "pserver/table/table.h"

namespace oarlock::pserver {

// The sum of a step's gradients for one table, in groups of buckets that are each a thread's task.
class Staging {
 public:
  struct Group {
    BucketRange buckets;
    // Distinct, in order of MixId and so of bucket, whatever order the parts had them in.
    std::span<const uint64_t> ids;
    const float* gradients = nullptr;
    // Only if it counts.
    const int64_t* counts = nullptr;
  };

  Staging(BucketRange buckets, int64_t dim, bool counts);

  // After an error, as after Clear, it holds no ids.
  Status Sum(std::span<const Table::Part> parts, ThreadPool& pool);
  void Clear();

  // They cover the range of buckets.
  std::span<const Group> groups() const { return groups_; }
  // Of the last sum.
  std::span<const double> squared_norms() const { return squared_norms_; }

 private:
  Status Divide(std::span<const Table::Part> parts);
  Status SumGroup(std::span<const Table::Part> parts, size_t index);
  void Measure(const Group& group);

  const BucketRange buckets_;
  const int64_t dim_;
  const bool counts_sightings_;

  std::vector<Group> groups_;
  // [groups + 1, parts]: where each group starts in each part.
  std::vector<size_t> cuts_;
  std::vector<uint64_t> ids_;
  std::vector<float> gradients_;
  std::vector<int64_t> counts_;
  std::vector<double> squared_norms_;
};

// Calls use(bucket, begin, end) for each run of `ids` that share a bucket.
template <typename Use>
void ForEachBucketRun(std::span<const uint64_t> ids, const Use& use) {
  for (size_t begin = 0, end = 0; begin < ids.size(); begin = end) {
    const int bucket = BucketOf(ids[begin]);
    while (end < ids.size() && BucketOf(ids[end]) == bucket) ++end;
    use(bucket, begin, end);
  }
}

// The `index`th of `count` nearly equal parts of a range.
constexpr BucketRange PartOfRange(BucketRange range, int index, int count) {
  return {range.begin + range.size() * index / count,
          range.begin + range.size() * (index + 1) / count};
}

}  // namespace oarlock::pserver
