#include "pserver/placement.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "pserver/tree.h"

namespace oarlock::pserver {
namespace {

TEST(PlacementTest, StateIsCoveredOnceCutAtChunksAndBalanced) {
  for (int seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    std::vector<proto::Variable> variables(1 + random() % 20);
    for (proto::Variable& variable : variables) {
      variable.set_kind(proto::Variable::PARAMETER);
      variable.add_shape(1 + random() % (random() % 2 == 0 ? 100 : 20 * kChunkElements));
    }
    variables.emplace_back().set_kind(proto::Variable::HANDLE);
    const proto::Placement placement = Place(variables, 1 + seed % 7);
    ASSERT_EQ(placement.variables_size(), variables.size() - 1);

    std::vector<int64_t> covered(placement.variables_size());
    std::vector<int64_t> loads(placement.pservers());
    for (const proto::Piece& piece : placement.pieces()) {
      ASSERT_EQ(piece.begin(), std::exchange(covered[piece.variable()], piece.end()));
      ASSERT_EQ(piece.begin() % kChunkElements, 0);
      ASSERT_GT(SizeOf(piece), 0);
      loads.at(piece.pserver()) += SizeOf(piece);
    }
    for (size_t i = 0; i < covered.size(); ++i) ASSERT_EQ(covered[i], variables[i].shape(0));
    const int64_t total = std::accumulate(loads.begin(), loads.end(), int64_t{0});
    EXPECT_LE(std::ranges::max(loads), total / placement.pservers() + kChunkElements);
  }
}

TEST(TreeTest, AnyRunOfPartsIsCoveredByFewNodesOfTheOneTree) {
  for (int parts = 1; parts <= 20; ++parts) {
    for (int first = 0; first < parts; ++first) {
      for (int end = first + 1; end <= parts; ++end) {
        const std::vector<Node> nodes = Cover({0, parts}, first, end);
        EXPECT_LE(nodes.size(), 2 * std::bit_width(static_cast<unsigned>(end - first)));
        int next = first;
        for (const Node node : nodes) {
          EXPECT_EQ(node.first, std::exchange(next, node.end));
          EXPECT_EQ(node.first % std::bit_ceil(static_cast<unsigned>(node.size())), 0);
        }
        EXPECT_EQ(next, end);
      }
    }
  }
  EXPECT_FALSE(IsNode({0, 4}, {1, 3}));
  EXPECT_TRUE(IsNode({0, 7}, {4, 7}));
}

}  // namespace
}  // namespace oarlock::pserver
