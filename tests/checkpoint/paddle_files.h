// Paddle's files, built byte by byte, with no help from the importer's schema.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/shape.h"

namespace oarlock::checkpoint::paddle {

// Paddle numbers element types and kinds of variable in one series.
enum PaddleType {
  kInt32 = 2,
  kInt64 = 3,
  kFloat16 = 4,
  kFloat32 = 5,
  kFloat64 = 6,
  kDenseKind = 7,
  kSelectedRowsKind = 8,
  kFeedKind = 9,
  kFetchKind = 10,
  kReaderKind = 15,
  kRawKind = 17,
};

template <typename Number>
std::string Raw(const std::vector<Number>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(Number)};
}

// first, first + 1, and so on.
std::vector<float> Counting(int64_t count, float first);

// From the inner tensor's version on.
std::string InnerTensor(int type, const Shape& shape, const std::string& elements);
std::string TensorFile(int type, const Shape& shape, const std::string& elements);
std::string FloatFile(const Shape& shape, float first = 1);

// Each of these is a field of a block.
std::string Weight(const std::string& name, const Shape& shape, int type = kFloat32,
                   bool persistable = true);
std::string OfKind(const std::string& name, int kind);
std::string OpOf(const std::string& type, const std::map<std::string, std::string>& inputs,
                 const std::map<std::string, bool>& flags = {},
                 const std::map<std::string, float>& numbers = {});

// A program of one block. Two of them, end to end, are a program of two.
std::string Block(const std::string& fields);

}  // namespace oarlock::checkpoint::paddle
