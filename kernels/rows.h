// Arithmetic on rows of a table, which lie scattered in host memory. No pointer need be aligned,
// and no result depends on the instruction set.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>

#include "proto/variable.pb.h"

namespace oarlock::kernels {

// For rows too short to be worth a call to memcpy. They must not overlap.
[[gnu::always_inline]] inline void CopyRow(const float* source, int64_t dim, float* target) {
  if (dim >= 4) {
    for (int64_t i = 0; i + 4 < dim; i += 4) std::memcpy(target + i, source + i, 16);
    std::memcpy(target + dim - 4, source + dim - 4, 16);
  } else if (dim == 1) {
    *target = *source;
  } else {
    std::memcpy(target, source, 8);
    target[dim - 1] = source[dim - 1];
  }
}

// Only the start of a long row: the processor fetches the rest by itself.
[[gnu::always_inline]] inline void PrefetchRow(const float* row, int64_t floats) {
  const int64_t last = std::min<int64_t>(floats, 160) - 1;
  for (int64_t i = 0; i < last; i += 16) __builtin_prefetch(row + i);
  __builtin_prefetch(row + last);
}

// For kernels: this thread's, aligned, and good until the next call.
float* RowScratch(int64_t floats);

// target = left + right, or left alone if `right` is null. The target may be one of the two.
struct RowSum {
  const float* left;
  const float* right;
  float* target;
};

// In order, so one may read what an earlier one wrote. Additions take denormals for zero.
void SumRows(std::span<const RowSum> sums, int64_t dim);

struct NewRow {
  uint64_t id;
  float* values;
};

// Writes `dim` values for each row, as a pure function of the initializer, the key and the id.
void FillInitialRows(const proto::Initializer& initializer, uint64_t key, int64_t dim,
                     std::span<const NewRow> rows);

}  // namespace oarlock::kernels
