#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace oarlock {

// Sizes, outermost first; tensors are dense and row-major. In a program, a negative size -k stands
// for k times the rows of the batch.
using Shape = std::vector<int64_t>;

// Dense state is split among pservers and threads, summed for norms and checksummed only at
// multiples of this many elements, so that no result depends on how it was split.
inline constexpr int64_t kChunkElements = int64_t{1} << 16;

constexpr int64_t CeilDiv(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}
constexpr int64_t RoundUp(int64_t value, int64_t unit) { return CeilDiv(value, unit) * unit; }

// The product of sizes [begin, end).
int64_t ElementCount(const Shape& shape, size_t begin = 0, size_t end = SIZE_MAX);

// The shape in a batch of this many rows.
Shape WithRows(Shape shape, int64_t rows);

// "[batch, 3, 32, 32]".
std::string ShapeText(const Shape& shape);

// The shape of a protobuf message that has one.
template <typename Message>
Shape ShapeOf(const Message& message) {
  return {message.shape().begin(), message.shape().end()};
}

}  // namespace oarlock
