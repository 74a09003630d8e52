#include "kernels/rows.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "tests/kernels/devices.h"

namespace oarlock::kernels {
namespace {

// Of ids `first` on.
std::vector<float> Initial(proto::Initializer::Type type, uint64_t key, int64_t dim, uint64_t first,
                           int64_t count) {
  proto::Initializer initializer;
  initializer.set_type(type);
  initializer.set_value(2);
  std::vector<float> values(count * dim);
  std::vector<NewRow> rows(count);
  for (int64_t row = 0; row < count; ++row) rows[row] = {first + row, &values[row * dim]};
  FillInitialRows(initializer, key, dim, rows);
  return values;
}

TEST(InitialRows, DependOnlyOnTheKeyAndTheId) {
  for (const auto type : {proto::Initializer::UNIFORM, proto::Initializer::NORMAL}) {
    for (const int64_t dim : {1, 3, 10, 16, 67, 1500}) {
      const std::vector<float> all = Initial(type, 1, dim, 0, 200);
      EXPECT_NE(Initial(type, 2, dim, 0, 200), all);
      ForEachInstructionSet([&] {
        EXPECT_EQ(Initial(type, 1, dim, 33, 167), std::vector(all.begin() + 33 * dim, all.end()));
      });
    }
  }
  EXPECT_THAT(Initial(proto::Initializer::CONSTANT, 1, 3, 0, 5), ::testing::Each(2));
}

TEST(InitialRows, AreTheNormalQuantilesOfUniformValues) {
  std::vector<float> uniform = Initial(proto::Initializer::UNIFORM, 1, 10, 0, 20000);
  const std::vector<float> normal = Initial(proto::Initializer::NORMAL, 1, 10, 0, 20000);
  for (size_t i = 0; i < normal.size(); ++i) {
    const double tail = 1 - std::abs(uniform[i] / 2.);
    ASSERT_NEAR(std::erfc(std::abs(normal[i]) / 2 / std::numbers::sqrt2), tail, 2e-5 * tail);
    ASSERT_GT(normal[i] * uniform[i], 0);
  }
  std::ranges::sort(uniform);
  for (size_t i = 0; i < uniform.size(); ++i)
    ASSERT_NEAR(uniform[i], 4. * i / uniform.size() - 2, 0.02);
}

TEST(InitialRows, AreUncorrelatedWithinARowAndBetweenNeighbouringIds) {
  const std::vector<float> values = Initial(proto::Initializer::NORMAL, 1, 10, 0, 20000);
  for (size_t lag = 1; lag <= 20; ++lag) {
    double sum = 0;
    for (size_t i = lag; i < values.size(); ++i) sum += values[i] * values[i - lag];
    EXPECT_NEAR(sum / values.size() / 4, 0, 0.01) << lag;
  }
}

}  // namespace
}  // namespace oarlock::kernels
