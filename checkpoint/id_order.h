// The order of a table's ids in a checkpoint: by bucket, and then as unsigned numbers.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "base/ids.h"
#include "checkpoint/reader.h"

namespace oarlock::checkpoint {

using IdRank = std::pair<int, uint64_t>;
constexpr IdRank RankOf(uint64_t id) { return {BucketOf(id), id}; }

// Precedes every id's.
inline constexpr IdRank kBeforeAllIds = {-1, 0};

// Reads the ids of some buckets, in order, from a tensor that has Reader::BucketSizes.
class OrderedIds {
 public:
  // The reader must outlive it.
  OrderedIds(const Reader& reader, std::string tensor, BucketRange buckets);

  // The row that comes next, and the one after the last.
  int64_t row() const { return row_; }
  int64_t end() const { return end_; }

  // An id that is out of order, repeated or in the wrong bucket is kDataLoss.
  Status Read(std::span<uint64_t> ids);

 private:
  const Reader& reader_;
  const std::string tensor_;
  const std::span<const int64_t> sizes_;
  int64_t row_;
  int64_t end_;
  // The bucket of the last id, and the row after that bucket.
  int bucket_;
  int64_t bucket_end_;
  IdRank last_ = kBeforeAllIds;
};

// Reads all of one of tensors() in that way, if it has bucket sizes.
Status CheckIdOrder(const Reader& reader, const std::string& tensor);

}  // namespace oarlock::checkpoint
