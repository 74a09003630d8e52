// How device kernels see their tensors. Plain C++17, passed to the GPU by value.
//
// Every launcher in this folder takes device addresses aligned to kAlignment, queues its work on
// the stream, and leaves a failure to launch for cudaGetLastError. The order of its additions
// depends on the sizes alone.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/shape.h"

namespace oarlock::kernels::cuda {

struct Matrix {
  int64_t rows;
  int64_t columns;
};

// Axes before `axis` make the rows, and the rest the columns.
Matrix MatrixOf(const Shape& shape, size_t axis);

// The last axis makes the columns.
Matrix MatrixOf(const Shape& shape);

// Columns [start, start + width) of a wider matrix.
struct Band {
  Matrix whole;
  int64_t start;
  int64_t width;
};

// Where `part` lies in `whole`, when it begins at `start` along `axis`.
Band BandOf(const Shape& part, const Shape& whole, size_t axis, int64_t start);

// A tensor as [outer, length, inner], about the middle axis.
struct Axes {
  int64_t outer;
  int64_t length;
  int64_t inner;
};

// Axes [begin, end) make the middle one.
Axes AxesOf(const Shape& shape, size_t begin, size_t end);

inline constexpr int kMostAxes = 6;

// A walk in row-major order over `sizes`, which moves through another tensor by `strides`. It has
// as few axes as can describe it, and at least one.
struct Walk {
  int rank = 0;
  int64_t sizes[kMostAxes] = {};
  int64_t strides[kMostAxes] = {};
};

// Through `source`, in the order of `target`, to which it is broadcast.
Walk BroadcastWalk(const Shape& source, const Shape& target);

// Through `source`, in the order of its transposition.
Walk TransposeWalk(const Shape& source, const std::vector<int64_t>& permutation);

}  // namespace oarlock::kernels::cuda
