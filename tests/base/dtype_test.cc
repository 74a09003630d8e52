#include "base/dtype.h"

#include <gmock/gmock.h>

#include <cmath>
#include <cstring>
#include <vector>

namespace oarlock {
namespace {

using ::testing::ElementsAre;
using ::testing::IsNan;

// From an odd address.
template <typename T>
std::vector<float> Convert(DType type, const std::vector<T>& elements) {
  EXPECT_EQ(SizeOf(type), sizeof(T));
  std::vector<std::byte> bytes(1 + elements.size() * sizeof(T));
  std::memcpy(&bytes[1], elements.data(), bytes.size() - 1);
  std::vector<float> values(elements.size());
  ConvertToFloat(type, &bytes[1], values.size(), values.data());
  return values;
}

TEST(DType, HalvesConvertExactlyWithSubnormalsAndInfinities) {
  EXPECT_THAT(Convert<uint16_t>(DType::kFloat16, {0x3c00, 0xfbff, 0x0001, 0x7c00, 0x7e00}),
              ElementsAre(1, -65504, 0x1p-24F, INFINITY, IsNan()));
  EXPECT_THAT(Convert<uint16_t>(DType::kBFloat16, {0x3f80, 0xc049, 0x0001, 0xff80}),
              ElementsAre(1, -3.140625F, 0x1p-133F, -INFINITY));
}

TEST(DType, WideFloatsRoundToNearest) {
  EXPECT_THAT(Convert<double>(DType::kFloat64, {0.1, 1e300}), ElementsAre(0.1F, INFINITY));
  EXPECT_THAT(Convert<float>(DType::kFloat32, {0.1F, -2}), ElementsAre(0.1F, -2));
}

TEST(DType, IntegersKeepTheirSignedness) {
  EXPECT_THAT(Convert<int8_t>(DType::kInt8, {-128, 1}), ElementsAre(-128, 1));
  EXPECT_THAT(Convert<int16_t>(DType::kInt16, {-32768, 1}), ElementsAre(-32768, 1));
  EXPECT_THAT(Convert<int32_t>(DType::kInt32, {INT32_MIN, 1}), ElementsAre(-0x1p31F, 1));
  EXPECT_THAT(Convert<int64_t>(DType::kInt64, {INT64_MIN, 1}), ElementsAre(-0x1p63F, 1));
  EXPECT_THAT(Convert<uint8_t>(DType::kUint8, {255, 1}), ElementsAre(255, 1));
  EXPECT_THAT(Convert<uint16_t>(DType::kUint16, {65535, 1}), ElementsAre(65535, 1));
  EXPECT_THAT(Convert<uint32_t>(DType::kUint32, {UINT32_MAX, 1}), ElementsAre(0x1p32F, 1));
  EXPECT_THAT(Convert<uint64_t>(DType::kUint64, {UINT64_MAX, 1}), ElementsAre(0x1p64F, 1));
}

}  // namespace
}  // namespace oarlock
