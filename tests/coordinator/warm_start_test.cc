#include "checkpoint/warm_start.h"

#include <filesystem>
#include <numeric>

#include "checkpoint/writer.h"
#include "tests/support/jobs.h"
#include "tests/support/simulation.h"
#include "tests/support/status.h"

namespace oarlock::testing {
namespace {

using ::testing::ElementsAre;

class WarmStartTest : public JobTest {
 protected:
  // The state at step 0 of the busy job, changed so, with these rules for the source.
  StatusOr<Tensors> Start(const std::string& rules, Strings overrides = {}, int steps = 0) const {
    const ScratchFolder out;
    overrides.push_back(fmt::format("train.steps={}", steps));
    if (!rules.empty()) {
      overrides.push_back(fmt::format("train.init_from={{path: {}, {}}}", source_, rules));
    }
    RETURN_IF_ERROR(Simulate(job_, overrides, out.path(), {.pservers = 3}));
    return ReadTensors(out.path());
  }

  Tensors TrainSource(Strings overrides = {}, int steps = 3) const {
    overrides.push_back(fmt::format("train.steps={}", steps));
    EXPECT_OK(Simulate(job_, overrides, source_, {.pservers = 2}));
    return ReadTensors(source_);
  }

  // A source that holds one matrix, 0, 1, 2 and so on, with its negation as each of Adam's slots.
  void WriteMatrix(proto::Variable variable, int64_t rows, int64_t columns) const {
    variable.set_name("w");
    variable.set_kind(proto::Variable::PARAMETER);
    variable.add_shape(rows);
    variable.add_shape(columns);
    variable.add_slots()->set_name("exp_avg");
    variable.add_slots()->set_name("exp_avg_sq");
    std::vector<float> values(rows * columns);
    std::iota(values.begin(), values.end(), 0);
    std::vector<float> negated(values.size());
    std::ranges::transform(values, negated.begin(), std::negate());
    float* const tensors[] = {values.data(), negated.data(), negated.data()};
    proto::Manifest manifest;
    *manifest.add_variables() = variable;
    *manifest.add_shards() = Unwrap(checkpoint::WriteShard(
        LocalStorage(), source_, 0, 1, {&variable, 0, rows * columns, tensors}));
    Unwrap(checkpoint::Publish(LocalStorage(), source_, manifest));
  }

  const std::string job_ = WriteBusyJob();
  const std::string source_ = folder_ / "source";
};

TEST_F(WarmStartTest, ByDefaultTheWeightsComeAloneAndFromEitherLayout) {
  for (const char* layout : {"checkpoint.layout=per-variable", "checkpoint.layout=combined"}) {
    std::filesystem::remove_all(source_);
    Tensors expected = TrainSource({layout});
    for (auto& [name, values] : expected) {
      if (name.find('/') != std::string::npos) std::ranges::fill(values, 0);
    }
    EXPECT_TRUE(SameBits(Unwrap(Start("", {"train.init_from=" + source_})), expected));
  }
}

TEST_F(WarmStartTest, TensorsPairByNameAmongSameShapedNeighboursInAnotherOrder) {
  const auto model = [](const char* first, const char* second) {
    return fmt::format(
        "model=[flatten, {{name: {}, op: linear, units: 64}}, "
        "{{name: {}, op: linear, units: 64}}, {{name: out, op: linear, units: 3}}]",
        first, second);
  };
  Tensors source = TrainSource({model("A", "a"), "checkpoint.layout=combined"});
  Tensors started = Unwrap(Start("optimizer_state: true", {model("a", "A")}));
  EXPECT_NE(source["a.weight"], source["A.weight"]);
  EXPECT_TRUE(SameBits(started, source));
}

TEST_F(WarmStartTest, WhatIsSkippedOrNotChosenStartsAsItWouldWithNoSource) {
  Tensors source = TrainSource();
  Tensors fresh = Unwrap(Start(""));
  Tensors started = Unwrap(Start("only: [conv, 'bn.running_*', fc1], skip: fc1.bias"));
  for (const char* name : {"conv.weight", "bn.running_var", "fc1.weight"}) {
    EXPECT_EQ(started[name], source[name]) << name;
  }
  for (const char* name : {"bn.weight", "fc1.bias", "out.weight"}) {
    EXPECT_EQ(started[name], fresh[name]) << name;
  }
}

TEST_F(WarmStartTest, AMissingOrMisshapenVariableIsAnErrorUnlessTheJobSaysOtherwise) {
  Tensors source = TrainSource();
  const Strings renamed = {"model.out.name=head", "loss.in=head"};
  EXPECT_TRUE(IsBadInput(Start("only: '*'", renamed), "init_from", "no tensor 'head.weight'"));
  EXPECT_EQ(Unwrap(Start("allow_missing: [head, fc1]", renamed))["fc1.bias"], source["fc1.bias"]);
  EXPECT_TRUE(IsBadInput(Start("allow_missing: out", {"model.out.units=4"}), "'out.weight'",
                         "[3, 521]", "[4, 521]"));
  EXPECT_OK(Start("skip: out", {"model.out.units=4"}));
  EXPECT_TRUE(IsBadInput(Start("skip: fc1.wieght"), "names no variable", "'fc1.weight'"));
  EXPECT_TRUE(IsBadInput(Start("optimizer_state: true", {"optimizer=adagrad"}), "conv.weight/sum"));
}

TEST_F(WarmStartTest, ARenamingTakesAVariableALayerOrAPattern) {
  Tensors source = TrainSource();
  Tensors started = Unwrap(Start(
      "rename: [{from: bn.bias, to: bn.weight}, {from: out, to: head}, {from: '*', to: 'new.*'}]",
      {"model.out.name=head", "loss.in=head", "model.fc1.name=new.fc1"}));
  EXPECT_EQ(started["bn.weight"], source["bn.bias"]);
  EXPECT_EQ(started["head.bias"], source["out.bias"]);
  EXPECT_EQ(started["new.fc1.weight"], source["fc1.weight"]);
}

TEST_F(WarmStartTest, WithItsOptimizerStateAdamGoesOnExactlyAndRemembersItsAgeOnResume) {
  // Every step sees the same rows and the same rate, so only Adam's age tells steps apart.
  const Strings steady = {"optimizer=adam", "model.drop.rate=0", "data.shuffle=false",
                          "train.batch_size=99"};
  const Tensors expected = Unwrap(Start("", steady, 7));
  TrainSource(steady, 3);
  for (const int steps : {2, 4}) {
    Strings overrides = steady;
    overrides.push_back(
        fmt::format("train.init_from={{path: {}, optimizer_state: true}}", source_));
    overrides.push_back(fmt::format("train.steps={}", steps));
    ASSERT_OK(Simulate(job_, overrides, folder_ / "out"));
  }
  EXPECT_TRUE(SameBits(ReadTensors(folder_ / "out"), expected));
}

TEST_F(WarmStartTest, AMatrixOfManyChunksIsTransposedWithItsSlotsOntoSeveralPservers) {
  WriteMatrix({}, 384, 521);
  const std::string rules =
      "only: fc1.weight, rename: {from: w, to: fc1.weight}, optimizer_state: true";
  EXPECT_TRUE(IsBadInput(Start(rules), "for 'fc1.weight'", "[384, 521]"));
  Tensors started = Unwrap(Start(rules + ", transpose: fc1"));
  for (int at = 0; at < 521 * 384; ++at) {
    ASSERT_EQ(started["fc1.weight"][at], at % 384 * 521 + at / 384);
    ASSERT_EQ(started["fc1.weight/exp_avg"][at], -started["fc1.weight"][at]);
  }
}

TEST_F(WarmStartTest, AnImportedSquareWeightCanNeverLoadUntransposed) {
  const auto start = [&](const std::string& more) -> StatusOr<std::vector<float>> {
    ASSIGN_OR_RETURN(
        Tensors started,
        Start("only: out.weight, rename: {from: w, to: out.weight}" + more, {"model.fc1.units=3"}));
    return started["out.weight"];
  };
  const std::vector<float> transposed = {0, 3, 6, 1, 4, 7, 2, 5, 8};
  proto::Variable marked;
  marked.set_inputs_first(true);
  WriteMatrix(marked, 3, 3);
  for (const char* more : {"", ", transpose: out", ", as_stored: out"}) {
    EXPECT_EQ(Unwrap(start(more)), transposed) << more;
  }

  std::filesystem::remove_all(source_);
  proto::Variable unknown;
  unknown.set_orientation_unknown(true);
  WriteMatrix(unknown, 3, 3);
  EXPECT_TRUE(IsBadInput(start(""), "'transpose'", "'as_stored'"));
  EXPECT_EQ(Unwrap(start(", transpose: out")), transposed);
  EXPECT_THAT(Unwrap(start(", as_stored: out")), ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8));
}

}  // namespace
}  // namespace oarlock::testing
