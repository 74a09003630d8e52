#include "tests/graph/support.h"

namespace oarlock::graph {
namespace {

using ::testing::ElementsAre;
using testing::IsBadInput;
using testing::Unwrap;

TEST(ModelTest, LayersGiveShapesAsPyTorchWould) {
  const std::pair<const char*, Shape> cases[] = {
      {"op: conv2d, filters: 4, kernel: [3, 1], stride: [2, 1], padding: [1, 0]", {4, 3, 6}},
      {"op: conv2d, filters: 4, kernel: 3, dilation: 2, padding: same, groups: 2", {4, 6, 6}},
      {"op: max_pool, kernel: 4", {2, 1, 1}},
      {"op: global_max_pool", {2}},
      {"op: linear, units: 5", {2, 6, 5}},
      {"op: layer_norm, axes: 2", {2, 6, 6}},
      {"op: slice, axis: -1, start: -2", {2, 6, 2}},
      {"op: reshape, shape: [-1, 9]", {8, 9}},
      {"op: transpose, axes: [1, 3]", {6, 6, 2}},
      {"op: mean, axis: [1, 3]", {6}},
      {"op: max, axis: 2, keepdim: true", {2, 1, 6}},
      {"op: sum", {1}},
  };
  for (auto [layer, shape] : cases) {
    shape.insert(shape.begin(), -1);
    const Model model =
        Unwrap(Build(fmt::format("- {{name: it, in: image, {}}}\n- {{op: sum}}", layer)));
    EXPECT_EQ(LayerOf(model, "it").shape, shape) << layer;
  }
}

TEST(ModelTest, VariablesAreNamedAfterNestedRepeatedAndSharedLayers) {
  EXPECT_THAT(
      StateNames(Unwrap(Build(R"(
- name: tower
  op: block
  in: x
  repeat: 2
  layers:
    - {op: linear, units: 4, bias: false}
    - {name: again, op: add, in: [input, "0"]}
- {name: twin, op: block, share: tower.1, layers: [{op: linear, units: 4, bias: false}]}
- {name: loop, op: linear, units: 4, bias: false, repeat: 3, tied: true}
- {op: linear, units: 1})"))),
      ElementsAre("tower.0.0.weight", "tower.1.0.weight", "loop.weight", "3.weight", "3.bias"));
}

TEST(ModelTest, FrozenLayersGetNoGradientAndOthersKeepTheirOwnOptimizer) {
  const TrainingProgram training = MakeTrainingProgram(Unwrap(Build(R"(
- name: base
  op: block
  in: x
  frozen: true
  layers:
    - {name: cold, op: linear, units: 4, bias: false}
    - {name: thawed, op: linear, units: 4, bias: false, frozen: false}
- {name: head, op: linear, units: 1, bias: false, optimizer: adam})")));
  EXPECT_THAT(training.contributions,
              ElementsAre(::testing::Key("base.thawed.weight"), ::testing::Key("head.weight")));
  EXPECT_FALSE(training.state[0].has_optimizer());
  EXPECT_EQ(training.state[2].slots(1).name(), "exp_avg_sq");
  // Three forward, two for the weights and one between them: none below the first that is trained.
  EXPECT_EQ(std::ranges::count(training.program.ops(), "matmul", &proto::Op::type), 6);
}

TEST(ModelTest, EachMistakeIsRefusedWithItsLineItsLayerAndItsCause) {
  const std::pair<const char*, const char*> cases[] = {
      {"op: liner", "did you mean 'linear'?"},
      {"op: relu, in: fc_1", "takes 'fc_1', which does not exist above it; did you mean 'fc1'?"},
      {"op: linear", "needs 'units'"},
      {"op: linear, units: 0", "'units' must be an integer from 1"},
      {"op: linear, units: [2, 3]", "one integer"},
      {"op: linear, units: 2, activation: rleu", "did you mean 'relu'?"},
      {"op: linear, units: 2, bias: maybe", "true or false"},
      {"op: linear, units: 2, share: fc1", "which is [4, 4], but needs [2, 4]"},
      {"op: linear, units: 4, share: fc1, frozen: true", "belong on 'fc1'"},
      {"op: dropout, rate: 1.5", "from 0 to"},
      {"op: conv2d, filters: 2, kernel: 3", "takes images"},
      {"op: conv2d, in: image, filters: 2, kernel: 7", "7x7 does not fit an image of 6x6"},
      {"op: conv2d, in: image, filters: 3, kernel: 1, groups: 2", "groups must divide"},
      {"op: conv2d, in: image, filters: 2e9, kernel: 99", "must be an integer"},
      {"op: conv2d, in: image, filters: 2000000000, kernel: 99", "past the limit"},
      {"op: add", "takes 2 or more"},
      {"op: add, in: [conv, image]", "[batch, 3, 6, 6] and [batch, 2, 6, 6]"},
      {"op: concat, axis: 2, in: [conv, image]", "[batch, 3, 6, 6] and [batch, 2, 6, 6]"},
      {"op: concat, in: [conv, x]", "[batch, 3, 6, 6] and [batch, 4]"},
      {"op: matmul, in: [image, x]", "[batch, 2, 6, 6] by [batch, 4]"},
      {"op: sum, axis: 0", "axis 0 is the batch"},
      {"op: slice, start: 2, stop: 9", "no slice from 2 up to 9"},
      {"op: reshape, shape: [3, -1]", "an example has 4 elements"},
      {"op: residual, layers: [{op: linear, units: 5}]", "[batch, 5] but the other path"},
      {"op: relu, repeat: 2000000000", "past 20000 layers"},
  };
  for (const auto& [layer, cause] : cases) {
    EXPECT_TRUE(IsBadInput(Build(fmt::format("- {{name: conv, op: conv2d, in: image, filters: 3, "
                                             "kernel: 1}}\n"
                                             "- {{name: fc1, op: linear, in: x, units: 4}}\n"
                                             "- {{name: wrong, {}}}",
                                             layer)),
                           "job.yaml:4: layer 'wrong'", cause))
        << layer;
  }
}

TEST(ModelTest, NamesThatCouldLeaveAFolderOrCollideAreRefusedAtTheStart) {
  for (const std::string& name : Names{"a/b", "../x", std::string(300, 'n'), "x"}) {
    EXPECT_TRUE(IsBadInput(Build(fmt::format("- {{name: '{}', op: sum, in: x}}", name)),
                           "job.yaml:2", "name"));
  }
}

TEST(ModelTest, ALossMustFitItsOutputAndItsLabel) {
  const auto with_loss = [](const char* loss) {
    return Build("- {name: out, op: linear, in: x, units: 2}", Mode::kTraining, loss);
  };
  EXPECT_TRUE(IsBadInput(with_loss("{op: mse}"), "job.yaml:3", "[batch, 2]", "[batch, 1]"));
  EXPECT_TRUE(IsBadInput(with_loss("{op: softmax_cross_entropy, label: y}"), "type: label"));
  EXPECT_TRUE(IsBadInput(with_loss("{op: mse, in: ou}"), "did you mean 'out'?"));
}

}  // namespace
}  // namespace oarlock::graph
