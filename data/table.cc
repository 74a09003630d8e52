#include "data/table.h"

#include <algorithm>
#include <cmath>

#include "base/shape.h"

namespace oarlock::data {

int64_t SliceBytes(Slice::Kind kind, int64_t elements, DType type) {
  if (kind == Slice::NUMBERS) return elements * SizeOf(type);
  if (kind != Slice::IDS) return (1 + elements) * sizeof(uint32_t);
  return elements * sizeof(uint64_t) + CeilDiv(elements, kFlagBits) * sizeof(uint32_t);
}

int64_t RowBytes(const proto::TableIndex& index, int slices) {
  int64_t bytes = 0;
  for (int i = 0; i < std::min(slices, index.slices_size()); ++i) {
    const Slice& slice = index.slices(i);
    bytes += SliceBytes(slice.kind(), ElementCount(ShapeOf(slice)), ElementType(index));
  }
  return bytes;
}

void ClearSummary(Slice& slice) {
  slice.set_least(INFINITY);
  slice.set_greatest(-INFINITY);
}

void Summarize(std::span<const float> values, Slice& slice) {
  for (const float value : values) {
    slice.set_least(std::min(slice.least(), value));
    slice.set_greatest(std::max(slice.greatest(), value));
    slice.set_has_fractions(slice.has_fractions() || value != std::floor(value));
    slice.set_has_zeros(slice.has_zeros() || value == 0);
  }
}

void MergeSummary(const Slice& other, Slice& slice) {
  slice.set_least(std::min(slice.least(), other.least()));
  slice.set_greatest(std::max(slice.greatest(), other.greatest()));
  slice.set_has_fractions(slice.has_fractions() || other.has_fractions());
  slice.set_has_zeros(slice.has_zeros() || other.has_zeros());
}

// Welford's method, which loses nothing to a large mean.
void AddMoments(std::span<const float> row, int64_t rows, Slice& slice) {
  slice.mutable_means()->Resize(static_cast<int>(row.size()), 0);
  slice.mutable_squares()->Resize(static_cast<int>(row.size()), 0);
  double* means = slice.mutable_means()->mutable_data();
  double* squares = slice.mutable_squares()->mutable_data();
  const double share = 1 / static_cast<double>(rows + 1);
  for (size_t i = 0; i < row.size(); ++i) {
    const double deviation = row[i] - means[i];
    means[i] += deviation * share;
    squares[i] += deviation * (row[i] - means[i]);
  }
}

void MergeMoments(const Slice& other, int64_t other_rows, int64_t rows, Slice& slice) {
  slice.mutable_means()->Resize(other.means_size(), 0);
  slice.mutable_squares()->Resize(other.means_size(), 0);
  const double share = static_cast<double>(other_rows) / static_cast<double>(rows + other_rows);
  for (int i = 0; i < other.means_size(); ++i) {
    const double gap = other.means(i) - slice.means(i);
    slice.set_means(i, slice.means(i) + gap * share);
    slice.set_squares(
        i, slice.squares(i) + other.squares(i) + gap * gap * share * static_cast<double>(rows));
  }
}

}  // namespace oarlock::data
