#include "checkpoint/id_order.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "checkpoint/integrity.h"

namespace oarlock::checkpoint {
namespace {

int64_t RowsBefore(std::span<const int64_t> sizes, int bucket) {
  OARLOCK_CHECK(sizes.size() == kBuckets);
  return std::reduce(sizes.begin(), sizes.begin() + bucket);
}

}  // namespace

OrderedIds::OrderedIds(const Reader& reader, std::string tensor, BucketRange buckets)
    : reader_(reader),
      tensor_(std::move(tensor)),
      sizes_(reader.BucketSizes(tensor_)),
      row_(RowsBefore(sizes_, buckets.begin)),
      end_(RowsBefore(sizes_, buckets.end)),
      bucket_(buckets.begin - 1),
      bucket_end_(row_) {}

Status OrderedIds::Read(std::span<uint64_t> ids) {
  OARLOCK_CHECK(std::ssize(ids) <= end_ - row_);
  RETURN_IF_ERROR(
      reader_.ReadStored(tensor_, row_ * sizeof(uint64_t), std::as_writable_bytes(ids)));
  for (const uint64_t id : ids) {
    while (row_ == bucket_end_) bucket_end_ += sizes_[++bucket_];
    const IdRank rank = RankOf(id);
    if (rank.first != bucket_ || rank <= last_) {
      const char* fault = rank == last_           ? "repeated"
                          : rank.first != bucket_ ? "in the wrong bucket"
                                                  : "out of order";
      return Error(StatusCode::kDataLoss, "{}: is damaged: the id {} in row {} of '{}' is {}",
                   reader_.path(), static_cast<int64_t>(id), row_, tensor_, fault);
    }
    last_ = rank;
    ++row_;
  }
  return OkStatus();
}

Status CheckIdOrder(const Reader& reader, const std::string& tensor) {
  if (reader.BucketSizes(tensor).empty()) return OkStatus();
  std::vector<uint64_t> block;
  for (OrderedIds ids(reader, tensor, {}); ids.row() < ids.end();) {
    block.resize(std::min<int64_t>(kChunkBytes / sizeof(uint64_t), ids.end() - ids.row()));
    RETURN_IF_ERROR(ids.Read(block));
  }
  return OkStatus();
}

}  // namespace oarlock::checkpoint
