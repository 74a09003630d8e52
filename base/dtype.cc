#include "base/dtype.h"

#include <bit>
#include <cstring>
#include <type_traits>

#include "base/status.h"

namespace oarlock {
namespace {

struct BFloat16 {
  uint16_t bits;
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

template <typename Function>
auto WithElementType(DType type, Function function) {
  // clang-format off
  switch (type) {
    case DType::kFloat16: return function(std::type_identity<_Float16>());
    case DType::kBFloat16: return function(std::type_identity<BFloat16>());
    case DType::kFloat32: return function(std::type_identity<float>());
    case DType::kFloat64: return function(std::type_identity<double>());
    case DType::kInt8: return function(std::type_identity<int8_t>());
    case DType::kInt16: return function(std::type_identity<int16_t>());
    case DType::kInt32: return function(std::type_identity<int32_t>());
    case DType::kInt64: return function(std::type_identity<int64_t>());
    case DType::kUint8: return function(std::type_identity<uint8_t>());
    case DType::kUint16: return function(std::type_identity<uint16_t>());
    case DType::kUint32: return function(std::type_identity<uint32_t>());
    case DType::kUint64: return function(std::type_identity<uint64_t>());
  }
  // clang-format on
  CheckFailed(__FILE__, __LINE__, "a known type");
}

}  // namespace

size_t SizeOf(DType type) {
  return WithElementType(type, []<typename T>(std::type_identity<T>) { return sizeof(T); });
}

void ConvertToFloat(DType type, const std::byte* source, int64_t count, float* target) {
  WithElementType(type, [=]<typename T>(std::type_identity<T>) {
    for (int64_t i = 0; i < count; ++i) {
      T element;
      std::memcpy(&element, source + i * sizeof(T), sizeof(T));
      target[i] = static_cast<float>(element);
    }
  });
}

}  // namespace oarlock
