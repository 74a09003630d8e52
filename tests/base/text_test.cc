#include <gmock/gmock.h>

#include "base/shape.h"
#include "base/suggest.h"

namespace oarlock {
namespace {

TEST(Suggestion, OffersTheNearestName) {
  EXPECT_EQ(Suggestion("fc_1", {"fc2", "fc1", "out"}), "; did you mean 'fc1'?");
  EXPECT_EQ(Suggestion("ADAMW", {"adam", "adamw"}), "; did you mean 'adamw'?");
}

TEST(Suggestion, ListsTheNamesWhenNoneIsNear) {
  EXPECT_EQ(Suggestion("banana", {"sgd", "adam"}), "; expected one of: sgd, adam");
  EXPECT_EQ(Suggestion("banana", {}), "");
}

TEST(Suggestion, StaysShortAmongManyNames) {
  const std::string text = Suggestion("banana", std::vector<std::string>(1000, "x"));
  EXPECT_THAT(text, ::testing::EndsWith("x, ..."));
  EXPECT_LT(text.size(), 200);
}

TEST(Suggestion, AHugeNameIsNearNothingThatItDoesNotResemble) {
  EXPECT_EQ(Suggestion(std::string(100'000, 'z'), {"sgd"}), "; expected one of: sgd");
}

TEST(Shape, NegativeSizesAreMultiplesOfTheBatch) {
  EXPECT_EQ(ShapeText({-1, 3, -2}), "[batch, 3, 2*batch]");
  EXPECT_EQ(WithRows({-1, 3, -2}, 5), (Shape{5, 3, 10}));
  EXPECT_EQ(ElementCount({-1, 3, 4}, 1), 12);
  EXPECT_EQ(ElementCount({}), 1);
}

}  // namespace
}  // namespace oarlock
