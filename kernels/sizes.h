// How kernels see their tensors, on any device. Plain C++17, which a GPU can take by value.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/shape.h"

namespace oarlock::kernels {

struct Matrix {
  int64_t rows;
  int64_t columns;
};

// Axes before `axis` make the rows, and the rest the columns.
inline Matrix MatrixOf(const Shape& shape, size_t axis) {
  return {ElementCount(shape, 0, axis), ElementCount(shape, axis)};
}

// The last axis makes the columns.
inline Matrix MatrixOf(const Shape& shape) { return MatrixOf(shape, shape.size() - 1); }

// Columns [start, start + width) of a wider matrix.
struct Band {
  Matrix whole;
  int64_t start;
  int64_t width;
};

// Where `part` lies in `whole`, when it begins at `start` along `axis`.
inline Band BandOf(const Shape& part, const Shape& whole, size_t axis, int64_t start) {
  return {MatrixOf(whole, axis), start * ElementCount(whole, axis + 1), ElementCount(part, axis)};
}

// A tensor as [outer, length, inner], about the middle axis.
struct Axes {
  int64_t outer;
  int64_t length;
  int64_t inner;
};

// Axes [begin, end) make the middle one.
inline Axes AxesOf(const Shape& shape, size_t begin, size_t end) {
  return {ElementCount(shape, 0, begin), ElementCount(shape, begin, end), ElementCount(shape, end)};
}

}  // namespace oarlock::kernels
