#include "kernels/reduction.h"

#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <vector>

#include "base/random.h"
#include "tests/kernels/devices.h"

namespace oarlock::kernels {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatEq;

using Values = std::vector<float>;

constexpr int64_t kCounts[] = {0, 1, 15, 16, 17, 63, 64, 65, 4095, 4096, 4097, 70001};

Values Uniform(uint64_t key, int64_t count) {
  Values values(count);
  FillUniform(key, 0, count, 3, values.data());
  return values;
}

TEST(Add, WorksInPlaceAndTouchesNothingBeyondItsRange) {
  ForEachInstructionSet([] {
    for (const int64_t count : kCounts) {
      Values left = Uniform(1, count + 20);
      const Values right = Uniform(2, count);
      Values expected = left;
      for (int64_t i = 0; i < count; ++i) expected[1 + i] += right[i];
      Add(&left[1], right.data(), count, &left[1]);
      EXPECT_EQ(left, expected) << count;
    }
  });
}

TEST(SumOfSquares, IsAccurateAndTheSameForAnyAlignmentAndInstructionSet) {
  for (const int64_t count : kCounts) {
    const Values values = Uniform(3, count);
    double exact = 0;
    for (const double value : values) exact += value * value;
    const double sum = SumOfSquares(values.data(), count);
    EXPECT_NEAR(sum, exact, 3e-7 * exact) << count;

    Values shifted(count + 40, std::nanf(""));
    std::ranges::copy(values, shifted.begin() + 3);
    ForEachInstructionSet([&] { EXPECT_EQ(SumOfSquares(&shifted[3], count), sum) << count; });
  }
}

TEST(SumOfSquares, IsNotFiniteIfAnyValueOrSquareIsNot) {
  ForEachInstructionSet([] {
    for (const float bad : {std::nanf(""), -std::numeric_limits<float>::infinity(), 1e20F}) {
      for (const int64_t place : {0, 100, 4096, 4200}) {
        Values values(4201, 1);
        values[place] = bad;
        EXPECT_FALSE(std::isfinite(SumOfSquares(values.data(), 4201))) << bad << " at " << place;
      }
    }
  });
}

TEST(MergeMoments, GivesTheMomentsOfBothSidesTogether) {
  // Channel 0 is {1, 3} and {4, 5, 12}. Channel 1 is the same, plus a million.
  Values left = {2, 2, 2, 1000002, 2, 2};
  const Values right = {3, 3, 7, 1000007, 38, 38};
  MergeMoments(left.data(), right.data(), 2, left.data());
  EXPECT_THAT(left, ElementsAre(5, 5, 5, 1000005, 70, 70));
}

TEST(MergeMoments, IgnoresASideWithNoCount) {
  const Values some = {3, 0.1F, 0.7F};
  const Values none = {0, 0, 0};
  const auto merge = [](const Values& left, Values right) {
    MergeMoments(left.data(), right.data(), 1, right.data());
    return right;
  };
  EXPECT_EQ(merge(some, none), some);
  EXPECT_EQ(merge(none, some), some);
  EXPECT_EQ(merge(none, none), none);
}

// Running values of 10, after channels that saw 5, 1 and no values.
Values Track(proto::Tracking::Moment moment) {
  proto::Tracking tracking;
  tracking.set_moment(moment);
  tracking.set_momentum(0.1);
  const Values moments = {5, 1, 0, 20, 30, 0, 160, 0, 0};
  const Values source(3, 10);
  Values target(3);
  TrackMoments(tracking, moments.data(), 3, source.data(), target.data());
  return target;
}

TEST(TrackMoments, MovesAMeanTowardAnyBatchThatIsNotEmpty) {
  EXPECT_THAT(Track(proto::Tracking::MEAN), ElementsAre(FloatEq(11), FloatEq(12), 10));
}

TEST(TrackMoments, MovesAVarianceTowardTheUnbiasedOneOfTwoValuesOrMore) {
  EXPECT_THAT(Track(proto::Tracking::VARIANCE), ElementsAre(FloatEq(13), 10, 10));
}

}  // namespace
}  // namespace oarlock::kernels
