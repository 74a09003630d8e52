#include "base/random.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

namespace oarlock {
namespace {

using ::testing::ElementsAre;

// Random123's known answers for philox4x32 with 10 rounds.
TEST(Random, GivesPhiloxsPublishedVectors) {
  EXPECT_THAT(Random(0, 0, 0).v, ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(Random(UINT64_MAX, UINT64_MAX, UINT64_MAX).v,
              ElementsAre(0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd));
  EXPECT_THAT(Random(0x299f31d0'a4093822, 0x03707344'13198a2e, 0x85a308d3'243f6a88).v,
              ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

TEST(Random, UnitFloatsStayBelowOne) {
  EXPECT_EQ(UnitFloat(0), 0);
  EXPECT_LT(UnitFloat(UINT32_MAX), 1);
}

TEST(Random, AKeyDependsOnTheSeedAndThePurpose) {
  EXPECT_EQ(StreamKey(0, ""), 0x2d06800538d394c2);  // XXH3's own value for no input.
  EXPECT_NE(StreamKey(1, "init/a"), StreamKey(2, "init/a"));
  EXPECT_NE(StreamKey(1, "init/a"), StreamKey(1, "init/b"));
}

TEST(Random, AStreamIsTheSameHoweverItIsSplit) {
  std::mt19937 random(1);
  for (const auto fill : {FillUniform, FillNormal}) {
    for (const int64_t first : {int64_t{0}, (int64_t{1} << 34) - 501}) {
      std::vector<float> whole(1000);
      std::vector<float> pieces(1000);
      fill(7, first, 1000, 2, whole.data());
      // Backwards, so that a piece which overran would spoil its neighbour.
      for (int64_t end = 1000; end > 0;) {
        const int64_t count = std::min<int64_t>(end, random() % 10);
        end -= count;
        fill(7, first + end, count, 2, pieces.data() + end);
      }
      EXPECT_EQ(pieces, whole);
    }
  }
}

double Moment(const std::vector<float>& values, int power) {
  double sum = 0;
  for (const float value : values) sum += std::pow(value, power);
  return sum / values.size();
}

TEST(Random, ValuesHaveTheirDistributionsMoments) {
  std::vector<float> values(200'000);
  FillUniform(1, 0, values.size(), 3, values.data());
  EXPECT_GE(std::ranges::min(values), -3);
  EXPECT_LT(std::ranges::max(values), 3);
  EXPECT_NEAR(Moment(values, 1), 0, 0.02);
  EXPECT_NEAR(Moment(values, 2), 3, 0.03);
  FillNormal(1, 0, values.size(), 2, values.data());
  EXPECT_NEAR(Moment(values, 1), 0, 0.02);
  EXPECT_NEAR(Moment(values, 2), 4, 0.06);
  EXPECT_NEAR(Moment(values, 4), 48, 1.5);
}

}  // namespace
}  // namespace oarlock
