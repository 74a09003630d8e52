// What a model says of its tables, lookups, statistics and weights, and what it refuses.
#include "tests/graph/support.h"

namespace oarlock::graph {
namespace {

using ::testing::ElementsAre;
using testing::IsBadInput;
using ::testing::IsEmpty;
using testing::Unwrap;

const Fields& ClickFields() {
  static const Fields fields = {
      {"x", {4}},
      {.name = "ids", .shape = {3}, .is_ids = true},
      {.name = "user", .shape = {1}, .is_ids = true},
      {.name = "bags", .shape = {2}, .is_ids = true, .is_list = true, .has_values = true},
      {"label", {1}, true}};
  return fields;
}

StatusOr<Model> BuildClicks(const std::string& layers, const std::string& loss = "{op: mse}") {
  return Build(layers, Mode::kTraining, loss, ClickFields());
}

TEST(EmbeddingTest, EachUseOfATableHasItsOwnVariablesAndTablesComeLastInTheState) {
  const Model model = Unwrap(BuildClicks(R"(
- {name: emb, op: embedding, in: ids, dim: 4, admit_after: 2, max_age: 9, max_rows: 1e10,
   optimizer: rowwise_adagrad}
- {name: again, op: embedding, in: bags, share: emb, length: 5, weighted: false}
- {name: cold, op: embedding, in: bags, dim: 4, pool: mean, frozen: true, init: uniform, std: 2}
- {name: unused, op: embedding, in: user, dim: 2, max_age: 3}
- {op: concat, in: [emb, again, cold]}
- {op: sum}
- {name: out, op: bias, init: 3.5})"));
  EXPECT_EQ(LayerOf(model, "ids").variable, "");
  EXPECT_EQ(LayerOf(model, "ids").op, "input");
  EXPECT_THAT(LayerOf(model, "again").shape, ElementsAre(-1, 10, 4));
  EXPECT_EQ(model.lookups.size(), 4);

  const TrainingProgram training = MakeTrainingProgram(model);
  ASSERT_THAT(StateNames(model), ElementsAre("out.bias", "emb", "cold", "unused"));
  EXPECT_THAT(training.contributions, ElementsAre(::testing::Key("out.bias")));
  EXPECT_EQ(training.state[0].initializer().value(), 3.5);
  const proto::Variable& table = training.state[1];
  EXPECT_EQ(table.kind(), proto::Variable::TABLE);
  EXPECT_THAT(table.shape(), ElementsAre(4));
  EXPECT_EQ(table.initializer().ShortDebugString(), "type: NORMAL value: 0.01");
  EXPECT_EQ(table.table().ShortDebugString(), "admit_after: 2 max_age: 9 max_rows: 10000000000");
  EXPECT_TRUE(table.slots(0).row_wise());
  EXPECT_NEAR(training.state[2].initializer().value(), std::sqrt(12), 1e-9);
  EXPECT_FALSE(training.state[2].has_optimizer());
  EXPECT_FALSE(training.state[3].has_optimizer() || training.state[3].has_table());

  ASSERT_EQ(training.lookups.size(), 3);
  const Lookup& sequence = training.lookups[1];
  EXPECT_EQ(std::tie(sequence.table, sequence.field, sequence.pooling, sequence.length,
                     sequence.weighted),
            std::tuple("emb", "bags", Lookup::Pooling::kSequence, 5, false));
  EXPECT_NE(sequence.gradient, training.lookups[0].gradient);
  const Lookup& frozen = training.lookups[2];
  EXPECT_EQ(std::tie(frozen.pooling, frozen.weighted, frozen.gradient),
            std::tuple(Lookup::Pooling::kMean, true, ""));
  EXPECT_EQ(Builder(training.program).Find(frozen.transposed), nullptr);
}

TEST(EmbeddingTest, TheGradientOfTheRowsMustBeBound) {
  const TrainingProgram training =
      MakeTrainingProgram(Unwrap(BuildClicks("- {op: embedding, in: user, dim: 1}")));
  const std::string& gradient = training.lookups.at(0).gradient;
  Bench bench(training.program, {gradient});
  bench.BindAllBut();
  EXPECT_TRUE(IsBadInput(bench.executor().Start(2, {}), gradient));
}

TEST(EmbeddingTest, ALayerWithNoInTakesTheOnlyInputThatItCan) {
  const Fields fields = {{"x", {4}}, ClickFields()[1], {"w", {1}}, {"label", {1}, true}};
  const Model model = Unwrap(Build(R"(
- {name: dense, op: relu}
- {name: emb, op: embedding, dim: 2}
- {name: tower, op: block, in: ids, layers: [{op: embedding, dim: 5}, flatten]}
- {op: sum})",
                                   Mode::kTraining, "{op: mse, example_weight: w}", fields));
  EXPECT_THAT(LayerOf(model, "dense").shape, ElementsAre(-1, 4));
  EXPECT_THAT(LayerOf(model, "emb").shape, ElementsAre(-1, 3, 2));
  EXPECT_THAT(LayerOf(model, "tower").shape, ElementsAre(-1, 15));
}

constexpr const char* kAbove = R"(- {name: emb, op: embedding, in: ids, dim: 4}
- {name: one, op: embedding, in: user, dim: 4}
- {name: seq, op: embedding, in: bags, dim: 2, length: 2}
- {name: flipped, op: transpose, in: seq, repeat: 2}
)";

TEST(EmbeddingTest, EmbeddingsMeetFlatValuesWhereOnlyOneThingCanBeMeant) {
  const std::pair<const char*, Shape> cases[] = {
      {"op: concat, in: [x, emb]", {-1, 16}},
      {"op: concat, in: [one, emb]", {-1, 4, 4}},
      {"op: add, in: [one, x]", {-1, 4}},
      {"op: multiply, in: [one, emb]", {-1, 3, 4}},
      {"op: cross, in: emb", {-1, 12}},
      {"op: dot_interaction, in: [x, emb, one]", {-1, 10}},
      {"op: block, in: seq, layers: [{op: linear, units: 4}, {op: attention, in: [x, '0']}]",
       {-1, 4}},
  };
  for (const auto& [layer, shape] : cases) {
    const Model model =
        Unwrap(BuildClicks(fmt::format("{}- {{name: it, {}}}\n- sum", kAbove, layer)));
    EXPECT_EQ(LayerOf(model, "it").shape, shape) << layer;
  }
  EXPECT_OK(BuildClicks(kAbove, "{op: softmax_cross_entropy, in: one}"));
}

TEST(EmbeddingTest, EachMistakeIsRefusedWithItsLineItsLayerAndItsCause) {
  const std::pair<const char*, const char*> cases[] = {
      {"op: linear, in: ids, units: 2", "'ids', which holds ids; put an 'embedding'"},
      {"op: residual, in: ids, layers: [{op: embedding, dim: 1}]", "holds ids"},
      {"op: embedding, in: x, dim: 2", "'type: id'"},
      {"op: embedding, dim: 2", "3 inputs of ids"},
      {"op: embedding, in: ids", "needs 'dim'"},
      {"op: embedding, in: ids, dim: 100000", "past the limit of 65536"},
      {"op: embedding, in: ids, dim: 2, max_rows: 255", "from 256"},
      {"op: embedding, in: ids, dim: 2, max_rows: 300.5", "whole number"},
      {"op: embedding, in: ids, dim: 2, weighted: true", "no values"},
      {"op: embedding, in: ids, dim: 2, length: 3", "not a list"},
      {"op: embedding, in: ids, dim: 2, init: zeros, std: 1", "no 'std'"},
      {"op: embedding, in: bags, dim: 2, length: 3, pool: sum", "not both"},
      {"op: embedding, in: bags, dim: 2, length: 100000", "past the limit of 65536"},
      {"op: embedding, in: ids, dim: 2, share: emb", "'dim' is 4, not 2"},
      {"op: embedding, in: ids, share: emb, max_age: 2", "belongs on 'emb'"},
      {"op: embedding, in: ids, share: x", "not an embedding"},
      {"op: add, in: [emb, x]", "'flatten'"},
      {"op: concat, in: [emb, seq]", "'flatten' each"},
      {"op: fm, in: x", "two fields or more"},
      {"op: dot_interaction, in: [emb, seq]", "[batch, 3, 4] and [batch, 4, 2]"},
      {"op: attention, in: [x, emb]", "'length'"},
      {"op: attention, in: [seq, flipped]", "'length'"},
      {"op: cross, depth: 2000000", "past the limit"},
  };
  for (const auto& [layer, cause] : cases) {
    EXPECT_TRUE(IsBadInput(BuildClicks(fmt::format("{}- {{name: wrong, {}}}", kAbove, layer)),
                           "job.yaml:6: layer 'wrong'", cause))
        << layer;
  }
}

TEST(LossTest, RefusesWhatItAndItsMetricsCannotUse) {
  const std::pair<const char*, const char*> cases[] = {
      {"{op: mse, in: ids}", "holds ids"},
      {"{op: mse, in: emb}", "end with a 'sum'"},
      {"{op: softmax_cross_entropy, in: emb}", "insert a 'flatten'"},
      {"{op: mse, label: user}", "'user' is not an input"},
      {"{op: mse, example_weight: x}", "one number for each example"},
      {"{op: mse, example_weight: user}", "one number for each example"},
      {"mse\nmetrics: [log_loss]", "log_loss needs a cross-entropy"},
      {"{op: softmax_cross_entropy, in: x}\nmetrics: [calibration]", "two classes"},
      {"mse\nmetrics: [grouped_auc]\ngroup_by: user", "needs sigmoid_cross_entropy"},
      {"sigmoid_cross_entropy\nmetrics: [grouped_auc]", "group_by"},
      {"sigmoid_cross_entropy\nmetrics: [grouped_auc]\ngroup_by: ids", "one id for each example"},
  };
  const std::string layers = fmt::format("{}- sum", kAbove);
  for (const auto& [loss, cause] : cases) {
    EXPECT_TRUE(IsBadInput(BuildClicks(layers, loss), "job.yaml", cause)) << loss;
  }
  EXPECT_OK(BuildClicks(layers, "sigmoid_cross_entropy\nmetrics: [grouped_auc]\ngroup_by: user"));
}

TEST(LossTest, AnExampleWeightMultipliesItsLossAndPredictionsNeedNone) {
  const auto build = [](const Fields& fields, Labels labels) {
    return Unwrap(Build("- sum", Mode::kInference, "{op: mse, weight: 2, example_weight: w}",
                        fields, labels));
  };
  const Model model = build({{"x", {1}}, {"w", {1}, true}, {"label", {1}, true}}, Labels::kPresent);
  Bench bench(model.program, {model.loss});
  bench.Bind("x", {1, 2, 3});
  bench.Bind("label", {0, 0, 0});
  bench.Bind("w", {5, 0, 0.5});
  EXPECT_THAT(bench.Run(model.loss, 3), ElementsAre(10, 0, 9));
  EXPECT_THAT(build({{"x", {1}}}, Labels::kAbsent).loss, IsEmpty());
}

TEST(StandardizeTest, FittedStatisticsAreSavedConstantsThatOnlyTheInitializersDependOn) {
  Fields fields = {
      {.name = "x", .shape = {2}, .standardize = true, .mean = {3, 7}, .variance = {4, 0}},
      {"label", {1}, true}};
  Model fitted = Unwrap(Build("- sum", Mode::kTraining, "mse", fields));
  const TrainingProgram training = MakeTrainingProgram(fitted);
  ASSERT_THAT(StateNames(fitted), ElementsAre("x.mean", "x.variance"));
  EXPECT_THAT(training.contributions, IsEmpty());
  const std::string& standard = LayerOf(fitted, "x").variable;
  Bench bench(fitted.program, {standard});
  for (const proto::Variable& statistic : training.state) {
    EXPECT_EQ(statistic.initializer().type(), proto::Initializer::LISTED);
    bench.Bind(statistic.name(),
               {statistic.initializer().values().begin(), statistic.initializer().values().end()});
  }
  bench.Bind("x", {7, 7, 1, 1e9});
  EXPECT_THAT(bench.Run(standard, 2), ElementsAre(2, 0, -1, 0));

  fields[0].mean = fields[0].variance = {};
  for (proto::Variable& variable : *fitted.program.mutable_variables())
    variable.clear_initializer();
  EXPECT_EQ(Unwrap(Build("- sum", Mode::kTraining, "mse", fields)).program.DebugString(),
            fitted.program.DebugString());
  fields[1].standardize = true;
  EXPECT_TRUE(IsBadInput(Build("- sum", Mode::kTraining, "mse", fields), "input 'label'"));
}

}  // namespace
}  // namespace oarlock::graph
