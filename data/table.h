// A stored row has a slice for each input, at a fixed place, and then the entries of its lists:
//   NUMBERS  The elements.
//   IDS      8 bytes for each slot, then 32-bit words with a bit for each slot that has an id.
//   LISTS    32-bit words: where in the row the entries start, then each slot's count of them. An
//            entry is 8 bytes of id, which in WEIGHTED_LISTS a float follows.
// Nothing is aligned.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/status.h"
#include "data/order.h"
#include "proto/data.pb.h"

namespace oarlock::data {

using Slice = proto::TableIndex::Slice;

inline constexpr size_t kFlagBits = 32;

template <typename T>
T Load(const std::byte* bytes, size_t index = 0) {
  T value;
  std::memcpy(&value, bytes + index * sizeof(T), sizeof(T));
  return value;
}

// Returns the place after it.
template <typename T>
std::byte* Store(T value, std::byte* bytes) {
  std::memcpy(bytes, &value, sizeof(T));
  return bytes + sizeof(T);
}

// While row `at` is read, starts to fetch the same part of a later one.
inline void PrefetchAhead(std::span<const std::byte* const> rows, size_t at, int64_t offset,
                          int64_t bytes) {
  constexpr int64_t kCacheLine = 64;
  // The processor follows a longer row by itself.
  const int64_t prefetched = std::min<int64_t>(bytes, 4096);
  at += std::clamp<int64_t>(2048 / bytes, 1, 16);
  if (at >= rows.size()) return;
  const std::byte* later = rows[at] + offset;
  for (int64_t line = 0; line < prefetched; line += kCacheLine) __builtin_prefetch(later + line);
  __builtin_prefetch(later + prefetched - 1);
}

// One file's examples as rows. Every format ends here.
class Table {
 public:
  virtual ~Table() = default;

  virtual const std::string& path() const = 0;
  virtual const proto::TableIndex& index() const = 0;

  // Verified bytes, valid as long as the table.
  virtual StatusOr<const std::byte*> Row(int64_t row) = 0;

  // Where in the user's file a number came from. May be slow.
  virtual std::string Place(int64_t row, int slice, int64_t element) const = 0;

  // Hints, safe from another thread: these rows will be read soon, or not for long.
  virtual void Warm(RowSpan /*rows*/) {}
  virtual void Release(RowSpan /*rows*/) {}
};

using Tables = std::vector<std::unique_ptr<Table>>;

inline DType ElementType(const proto::TableIndex& index) {
  return static_cast<DType>(index.element_type());
}

int64_t SliceBytes(Slice::Kind kind, int64_t elements, DType type);

// The bytes of a row's first `slices` slices, or of all, without the entries of lists.
int64_t RowBytes(const proto::TableIndex& index, int slices = INT32_MAX);

// A slice's range and flags describe its values. An index has them for labels only.
void ClearSummary(Slice& slice);
void Summarize(std::span<const float> values, Slice& slice);
void MergeSummary(const Slice& other, Slice& slice);

// A slice's means and squares describe `rows` rows, before either of these adds to them.
void AddMoments(std::span<const float> row, int64_t rows, Slice& slice);
void MergeMoments(const Slice& other, int64_t other_rows, int64_t rows, Slice& slice);

}  // namespace oarlock::data
