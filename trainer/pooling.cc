#include "trainer/pooling.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "kernels/sparse.h"

namespace oarlock::trainer {
namespace {

// Weights are handled as their bits, like the other words.
struct Sections {
  int32_t* offsets;
  int32_t* columns;
  int32_t* weights;
};

Sections Lay(SparseWords& words, int32_t rows, int32_t entries) {
  words.resize(kernels::SparseWords(rows, entries));
  words[0] = rows;
  int32_t* offsets = words.data() + 1;
  return {offsets, offsets + rows + 1, offsets + rows + 1 + entries};
}

}  // namespace

void SpreadSequences(const data::IdBatch& batch, int64_t length, data::IdBatch& spread,
                     std::vector<float>& mask) {
  spread.offsets.assign(1, 0);
  spread.ids.clear();
  spread.values.clear();
  mask.clear();
  for (size_t slot = 0; slot + 1 < batch.offsets.size(); ++slot) {
    const int64_t end = batch.offsets[slot + 1];
    const int64_t first = std::max<int64_t>(batch.offsets[slot], end - length);
    for (int64_t at = first; at < first + length; ++at) {
      if (at < end) spread.ids.push_back(batch.ids[at]);
      if (at < end && !batch.values.empty()) spread.values.push_back(batch.values[at]);
      spread.offsets.push_back(static_cast<int32_t>(spread.ids.size()));
      mask.push_back(at < end ? 1 : 0);
    }
  }
}

void MakeMatrix(const graph::Lookup& lookup, const data::IdBatch& batch,
                std::span<const int32_t> columns, SparseWords& matrix) {
  const auto rows = static_cast<int32_t>(batch.offsets.size() - 1);
  const Sections sections = Lay(matrix, rows, static_cast<int32_t>(columns.size()));
  std::ranges::copy(batch.offsets, sections.offsets);
  std::ranges::copy(columns, sections.columns);
  const bool mean = lookup.pooling == graph::Lookup::Pooling::kMean;
  if (!mean && !lookup.weighted) {
    std::fill_n(sections.weights, columns.size(), std::bit_cast<int32_t>(1.0F));
    return;
  }
  for (int32_t row = 0; row < rows; ++row) {
    const float divisor =
        mean ? static_cast<float>(batch.offsets[row + 1] - batch.offsets[row]) : 1;
    for (int32_t at = batch.offsets[row]; at < batch.offsets[row + 1]; ++at) {
      sections.weights[at] =
          std::bit_cast<int32_t>((lookup.weighted ? batch.values[at] : 1) / divisor);
    }
  }
}

void Transpose(const SparseWords& matrix, int32_t columns, SparseWords& transposed) {
  const int32_t rows = matrix[0];
  const int32_t* offsets = matrix.data() + 1;
  const int32_t entries = offsets[rows];
  const int32_t* indices = offsets + rows + 1;
  const int32_t* weights = indices + entries;
  const Sections result = Lay(transposed, columns, entries);

  // Each offset starts at its row's end, and comes down to its start as the row fills backward.
  std::fill_n(result.offsets, columns + 1, 0);
  for (int32_t at = 0; at < entries; ++at) ++result.offsets[indices[at]];
  std::partial_sum(result.offsets, result.offsets + columns + 1, result.offsets);
  for (int32_t row = rows - 1; row >= 0; --row) {
    for (int32_t at = offsets[row + 1] - 1; at >= offsets[row]; --at) {
      const int32_t place = --result.offsets[indices[at]];
      result.columns[place] = row;
      result.weights[place] = weights[at];
    }
  }
}

}  // namespace oarlock::trainer
