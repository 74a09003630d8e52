#include "base/shape.h"

#include <fmt/core.h>

#include <algorithm>

namespace oarlock {

int64_t ElementCount(const Shape& shape, size_t begin, size_t end) {
  int64_t count = 1;
  for (size_t axis = begin; axis < std::min(end, shape.size()); ++axis) count *= shape[axis];
  return count;
}

Shape WithRows(Shape shape, int64_t rows) {
  for (int64_t& size : shape) {
    if (size < 0) size *= -rows;
  }
  return shape;
}

std::string ShapeText(const Shape& shape) {
  std::string text;
  for (const int64_t size : shape) {
    if (!text.empty()) text += ", ";
    text += size >= 0    ? std::to_string(size)
            : size == -1 ? "batch"
                         : fmt::format("{}*batch", -size);
  }
  return fmt::format("[{}]", text);
}

}  // namespace oarlock
