// A sparse matrix as one tensor of 4-byte words, by rows. CUDA code includes this header.
//
//   rows | offsets[rows + 1] | columns[entries] | weights[entries]
//
// All are int32 but the weights. Row r has entries [offsets[r], offsets[r + 1]).
#pragma once

#include <cstdint>

#include "base/random.h"

namespace oarlock::kernels {

constexpr int64_t SparseWords(int64_t rows, int64_t entries) { return 2 + rows + 2 * entries; }

struct SparseMatrix {
  OARLOCK_HOST_DEVICE explicit SparseMatrix(const float* words)
      : rows(*reinterpret_cast<const int32_t*>(words)),
        offsets(reinterpret_cast<const int32_t*>(words) + 1),
        columns(offsets + rows + 1),
        weights(reinterpret_cast<const float*>(columns + offsets[rows])) {}

  int32_t rows;
  const int32_t* offsets;
  const int32_t* columns;
  const float* weights;
};

}  // namespace oarlock::kernels
