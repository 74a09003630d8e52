#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>
#include <vector>

namespace oarlock::kernels {

struct SparseEntry {
  int32_t row;
  int32_t column;
  float weight;
};

// The matrix of kernels/sparse.h that has these entries.
inline std::vector<float> SparseWordsOf(int32_t rows, std::vector<SparseEntry> entries) {
  std::ranges::stable_sort(entries, {}, &SparseEntry::row);
  std::vector<float> words = {std::bit_cast<float>(rows)};
  for (int32_t row = 0; row <= rows; ++row) {
    const auto offset =
        std::ranges::lower_bound(entries, row, {}, &SparseEntry::row) - entries.begin();
    words.push_back(std::bit_cast<float>(static_cast<int32_t>(offset)));
  }
  for (const SparseEntry& entry : entries) words.push_back(std::bit_cast<float>(entry.column));
  for (const SparseEntry& entry : entries) words.push_back(entry.weight);
  return words;
}

inline std::vector<SparseEntry> Transposed(std::vector<SparseEntry> entries) {
  for (SparseEntry& entry : entries) std::swap(entry.row, entry.column);
  return entries;
}

}  // namespace oarlock::kernels
