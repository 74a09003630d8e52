#pragma once

#include <cstdint>
#include <string>

namespace oarlock::graph {

// One layer's use of a table. Whoever runs the program looks the field's distinct ids up, and binds
// these ragged variables; the layer is then the product of `matrix` and `rows`.
struct Lookup {
  enum class Pooling {
    kSum,       // A row of the matrix for each slot of each example, with its ids.
    kMean,      // The same, with weights divided by the number of ids.
    kSequence,  // `length` rows for each slot, with one id each: its last ids, in order, then none.
  };
  std::string table;
  std::string field;
  Pooling pooling = Pooling::kSum;
  int64_t length = 0;
  // An entry's weight is its id's value, rather than 1.
  bool weighted = false;

  // [distinct ids, dim], and a sparse matrix (kernels/sparse.h) with a column for each.
  std::string rows;
  std::string matrix;
  // For a sequence, if it is not pruned: [batch, slots * length], 1 where there is an id, else 0.
  std::string mask;
  // Only in training: the matrix's transpose; and, if the loss reaches a trained table this way,
  // the gradient of `rows`, which is ragged too.
  std::string transposed;
  std::string gradient;
};

}  // namespace oarlock::graph
