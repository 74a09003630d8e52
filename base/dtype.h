// Element types of users' files. Programs compute in float32.
#pragma once

#include <cstddef>
#include <cstdint>

namespace oarlock {

enum class DType {
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
};

size_t SizeOf(DType type);

// `source` is little-endian and need not be aligned.
void ConvertToFloat(DType type, const std::byte* source, int64_t count, float* target);

}  // namespace oarlock
