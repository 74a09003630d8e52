// A batch of ids as the sparse matrices that turn a table's rows into a layer's output, and back.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "data/dataset.h"
#include "graph/model.h"

namespace oarlock::trainer {

// In the layout of kernels/sparse.h.
using SparseWords = std::vector<int32_t>;

// Keeps the last `length` ids of each slot, and gives each a slot of its own, with empty slots
// after them up to `length`. The mask has a 1 for each slot that holds an id.
void SpreadSequences(const data::IdBatch& batch, int64_t length, data::IdBatch& spread,
                     std::vector<float>& mask);

// A row for each slot. `columns` has the place of each id among the distinct ones.
void MakeMatrix(const graph::Lookup& lookup, const data::IdBatch& batch,
                std::span<const int32_t> columns, SparseWords& matrix);

// Within a row of the result, entries keep the order of the batch.
void Transpose(const SparseWords& matrix, int32_t columns, SparseWords& transposed);

}  // namespace oarlock::trainer
