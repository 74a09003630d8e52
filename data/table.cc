#include "data/table.h"

#include <algorithm>
#include <cmath>

#include "base/shape.h"

namespace oarlock::data {

int64_t RowBytes(const proto::TableIndex& index, int slices) {
  int64_t elements = 0;
  for (int i = 0; i < std::min(slices, index.slices_size()); ++i) {
    elements += ElementCount(ShapeOf(index.slices(i)));
  }
  return elements * static_cast<int64_t>(SizeOf(ElementType(index)));
}

void ClearSummary(proto::TableIndex::Slice& slice) {
  slice.set_least(INFINITY);
  slice.set_greatest(-INFINITY);
}

void Summarize(std::span<const float> values, proto::TableIndex::Slice& slice) {
  for (const float value : values) {
    slice.set_least(std::min(slice.least(), value));
    slice.set_greatest(std::max(slice.greatest(), value));
    slice.set_has_fractions(slice.has_fractions() || value != std::floor(value));
    slice.set_has_zeros(slice.has_zeros() || value == 0);
  }
}

void MergeSummary(const proto::TableIndex::Slice& other, proto::TableIndex::Slice& slice) {
  slice.set_least(std::min(slice.least(), other.least()));
  slice.set_greatest(std::max(slice.greatest(), other.greatest()));
  slice.set_has_fractions(slice.has_fractions() || other.has_fractions());
  slice.set_has_zeros(slice.has_zeros() || other.has_zeros());
}

}  // namespace oarlock::data
