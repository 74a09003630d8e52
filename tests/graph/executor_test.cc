#include <random>

#include "graph/passes.h"
#include "tests/graph/support.h"

namespace oarlock::graph {
namespace {

using ::testing::FloatNear;
using testing::IsBadInput;
using ::testing::Pointwise;
using testing::Unwrap;

constexpr const char* kTwoBranches = R"(
- {name: fx, op: linear, in: x, units: 2}
- {name: bx, op: batch_norm}
- {name: fy, op: linear, in: y, units: 2}
- {name: by, op: batch_norm}
- {name: both, op: sum})";

TEST(ExecutorTest, FetchingOneBranchNeedsOnlyItsInputAndAMissingOneIsNamed) {
  for (const Mode mode : {Mode::kTraining, Mode::kInference}) {
    const Model model = Unwrap(Build(kTwoBranches, mode));
    const std::string& of_x = LayerOf(model, "bx").variable;
    Bench x_branch(model.program, {of_x});
    x_branch.BindAllBut("y");
    EXPECT_EQ(x_branch.Run(of_x, 5).size(), 10);
    EXPECT_FALSE(x_branch.executor().Uses("fy.weight"));

    Bench y_branch(model.program, {LayerOf(model, "by").variable});
    y_branch.BindAllBut("y");
    EXPECT_TRUE(IsBadInput(y_branch.executor().Start(5, {}), "'y'"));
  }
}

TEST(ExecutorTest, BatchesOfAnySizeMayFollowEachOther) {
  const Model model = Unwrap(Build(kTwoBranches, Mode::kInference));
  Bench bench(model.program, {model.loss});
  bench.BindAllBut();
  const std::vector<float> one = bench.Run(model.loss, 1);
  const std::vector<float> eight = bench.Run(model.loss, 8);
  EXPECT_NEAR(eight[0], one[0], 1e-4);
  EXPECT_EQ(bench.Run(model.loss, 1), one);
}

TEST(ExecutorTest, DropoutMasksBelongToTheStepAndTheRowOfTheGlobalBatch) {
  const Model model = Unwrap(Build("- {name: drop, op: dropout, in: image}\n- {op: sum}"));
  const std::string& dropped = LayerOf(model, "drop").variable;
  Bench bench(model.program, {dropped});
  bench.BindAllBut();
  const auto mask = [&](int64_t rows, kernels::RunContext context) {
    const std::vector<float> values = bench.Run(dropped, rows, context);
    return std::vector<bool>(values.end() - 72, values.end());
  };
  EXPECT_EQ(mask(4, {.step = 5}), mask(1, {.step = 5, .first_row = 3}));
  EXPECT_NE(mask(4, {.step = 5}), mask(4, {.step = 6}));
  EXPECT_NE(mask(4, {.step = 5}), mask(3, {.step = 5}));
}

TEST(FusionTest, AResidualBlockLosesItsSumAndRelusAndKeepsItsValues) {
  for (const Mode mode : {Mode::kTraining, Mode::kInference}) {
    const Model model = Unwrap(Build(R"(
- op: residual
  in: image
  activation: relu
  layers:
    - {op: conv2d, filters: 3, kernel: 1, activation: relu}
    - {op: batch_norm}
  shortcut:
    - {op: conv2d, filters: 3, kernel: 1}
    - {op: batch_norm}
- {op: flatten}
- {op: linear, units: 1, activation: relu})",
                                     mode));
    const proto::Program fused = Fuse(model.program, {model.loss});
    for (const proto::Op& op : fused.ops()) {
      EXPECT_THAT(op.type(), ::testing::Not(::testing::AnyOf("add", "activation")));
    }
    Bench before(model.program, {model.loss});
    Bench after(fused, {model.loss});
    before.BindAllBut();
    after.BindAllBut();
    const std::vector<float> expected = before.Run(model.loss, 5);
    EXPECT_THAT(after.Run(model.loss, 5), Pointwise(FloatNear(1e-5 * expected[0]), expected));
  }
}

TEST(FusionTest, AValueThatIsFetchedOrReadTwiceIsNotFusedAway) {
  const Model model = Unwrap(Build(R"(
- {name: fc, op: linear, in: x, units: 1}
- {name: positive, op: relu}
- {name: twice, op: add, in: [fc, positive]})"));
  const auto relus = [&](const Names& fetches) {
    return std::ranges::count(Fuse(model.program, fetches).ops(), "activation", &proto::Op::type);
  };
  const std::string& positive = LayerOf(model, "positive").variable;
  EXPECT_EQ(relus({positive}), 0);
  EXPECT_EQ(relus({positive, LayerOf(model, "fc").variable}), 1);
  EXPECT_EQ(relus({model.loss}), 1);
}

TEST(MemoryPlanTest, BlocksInUseTogetherNeverOverlapAndTheRestShareMemory) {
  for (int seed = 0; seed < 50; ++seed) {
    std::mt19937 random(seed);
    std::vector<Lifetime> blocks(200);
    size_t total = 0;
    for (Lifetime& block : blocks) {
      block = {random() % 5000, static_cast<int>(random() % 200)};
      block.last = block.first + static_cast<int>(random() % 10);
      total += block.bytes;
    }
    const MemoryPlan plan = PlanMemory(blocks);
    EXPECT_LT(plan.bytes, total / 4);
    for (size_t a = 0; a < blocks.size(); ++a) {
      ASSERT_EQ(plan.offsets[a] % kAlignment, 0);
      ASSERT_LE(plan.offsets[a] + blocks[a].bytes, plan.bytes);
      for (size_t b = 0; b < a; ++b) {
        const bool together =
            blocks[a].first <= blocks[b].last && blocks[b].first <= blocks[a].last;
        const bool overlap = plan.offsets[a] < plan.offsets[b] + blocks[b].bytes &&
                             plan.offsets[b] < plan.offsets[a] + blocks[a].bytes;
        ASSERT_FALSE(together && overlap) << "seed " << seed;
      }
    }
  }
}

}  // namespace
}  // namespace oarlock::graph
