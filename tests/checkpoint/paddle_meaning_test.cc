// What a Paddle model's tensors become: slots, statistics, the step and the way a matrix lies.
#include "tests/checkpoint/paddle_fixture.h"

namespace oarlock::checkpoint::paddle {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::IsBadInput;
using ::testing::IsSupersetOf;
using ::testing::Pair;

class PaddleMeaningTest : public PaddleTest {
 protected:
  // What Adam's accumulator holds after so many updates.
  void WritePower(const std::string& name, float beta, int updates) const {
    float power = beta;
    for (int i = 0; i < updates; ++i) power *= beta;
    Write(name, TensorFile(kFloat32, {1}, Raw<float>({power})));
  }

  void WriteAdam(float beta2, int updates) const {
    for (const char* name : {"w", "w_moment1_0", "w_moment2_0"}) Saved(name, {2});
    WritePower("w_beta2_pow_acc_0", beta2, updates);
  }

  void WriteCounter(int64_t value) const {
    Write("@LR_DECAY_COUNTER@", TensorFile(kInt64, {1}, Raw<int64_t>({value})));
  }

  int64_t Step() const { return Opened().reader->manifest()->step(); }
  int64_t Age() const { return VariablesOf(*Opened().reader).at("w").slot_age(); }

  std::map<std::string, std::string> Orientations() const {
    std::map<std::string, std::string> marks;
    for (const auto& [name, variable] : VariablesOf(*Opened().reader)) {
      marks[name] = std::string(variable.inputs_first() ? "inputs first" : "") +
                    (variable.orientation_unknown() ? "unknown" : "");
    }
    return marks;
  }
};

TEST_F(PaddleMeaningTest, AccumulatorsNamedAfterTheirParameterBecomeItsSlots) {
  const std::map<std::string, std::string> origins = {
      {"a", "a"},
      {"a/exp_avg", "a_moment1_0"},
      {"a/exp_avg_sq", "a_moment2_0"},
      {"a_1", "a_1"},
      {"a_1/momentum_buffer", "a_1_velocity_12"},
      {"b", "b"},
      {"b/sum", "b_moment_0"},
      {"c", "c"},
      {"c/square_avg", "c_mean_square_0"},
      {"c/momentum", "c_momentum_0"},
      {"d", "d"},
      {"d/moment", "d_moment_0"},
      {"d/inf_norm", "d_inf_norm_0"},
      {"e", "e"},
      {"e/avg_squared_grad", "e__avg_squared_grad_0"}};
  std::map<std::string, float> values;
  for (const auto& [name, origin] : origins) {
    values[name] = values.size();
    Saved(origin, {1}, values[name]);
  }
  const Import import = Opened();
  ASSERT_EQ(import.origins, origins);
  for (const auto& [name, value] : values) {
    EXPECT_THAT(ValuesOf(*import.reader, name), ElementsAre(value)) << name;
  }
}

TEST_F(PaddleMeaningTest, NoAccumulatorIsMatchedByAGuess) {
  for (const char* name : {"w", "moment1_0", "w_velocity_0", "w_velocity_1", "x_moment2_0"}) {
    Saved(name, {3});
  }
  Saved("w_moment_0", {4});
  const Import import = Opened();
  EXPECT_EQ(import.reader->manifest()->variables_size(), 6);
  EXPECT_EQ(VariablesOf(*import.reader).at("w").slots_size(), 0);
  EXPECT_THAT(import.notes, ElementsAre(Pair("moment1_0", HasSubstr("of which parameter")),
                                        Pair("w_moment_0", HasSubstr("shape differs")),
                                        Pair("w_velocity_0", HasSubstr("one of several")),
                                        Pair("w_velocity_1", HasSubstr("one of several"))));
}

TEST_F(PaddleMeaningTest, ATrainingProgramSaysWhoseEachAccumulatorIs) {
  std::string block;
  for (const char* name : {"a", "b", "c", "moment_0", "moment_1", "velocity_0"}) {
    block += Saved(name, {2});
  }
  block += Saved("w", {2, 2}) + Saved("w_linear_0", {2, 2});
  Write("__model__", Block(block + OpOf("adagrad", {{"Param", "a"}, {"Moment", "moment_1"}}) +
                           OpOf("rmsprop", {{"Param", "b"}, {"Moment", "moment_0"}}) +
                           OpOf("lars_momentum", {{"Param", "c"}, {"Velocity", "velocity_0"}}) +
                           OpOf("mul", {{"X", "x"}, {"Y", "w_linear_0"}})));
  EXPECT_THAT(Opened().origins,
              IsSupersetOf({Pair("a/sum", "moment_1"), Pair("b/momentum", "moment_0"),
                            Pair("c/velocity", "velocity_0"), Pair("w_linear_0", "w_linear_0")}));
}

TEST_F(PaddleMeaningTest, StateBesideAnInferenceProgramIsImportedToo) {
  Write("__model__", Block(Saved("w", {2})));
  Saved("w_velocity_0", {2});
  WriteCounter(9);
  EXPECT_THAT(Opened().origins,
              ElementsAre(Pair("w", "w"), Pair("w/momentum_buffer", "w_velocity_0")));
  EXPECT_EQ(Step(), 10);
}

TEST_F(PaddleMeaningTest, TheDecayCounterBecomesTheCountOfCompletedUpdates) {
  WriteAdam(0.999F, 500);
  WriteCounter(499);
  EXPECT_EQ(Step(), 500);
  EXPECT_EQ(Age(), 0);
  WriteCounter(500);  // A schedule that counts from 1.
  EXPECT_EQ(Step(), 500);
  WriteCounter(-1);
  EXPECT_EQ(Step(), 0);
  for (const int64_t impossible : {int64_t{-2}, INT64_MAX}) {
    WriteCounter(impossible);
    EXPECT_TRUE(IsBadInput(TryOpen(), "@LR_DECAY_COUNTER@", "cannot give the step"));
  }
}

TEST_F(PaddleMeaningTest, WithNoCounterTheBetaPowerGivesTheSlotsAge) {
  for (const int updates : {0, 1, 938, 24244, 80000}) {
    WriteAdam(0.999F, updates);
    EXPECT_EQ(Age(), updates);
    EXPECT_EQ(Step(), 0);
  }
  WriteAdam(0.999F, 200000);
  EXPECT_NEAR(Age(), 87300, 100);
}

TEST_F(PaddleMeaningTest, AnotherBetaGivesAnAgeOnlyWhenTheProgramStatesIt) {
  WriteAdam(0.98F, 300);
  EXPECT_EQ(Age(), 0);
  EXPECT_THAT(Opened().notes.at("w"), HasSubstr("cannot be told"));
  Write("__model__",
        Block(Weight("w", {2}) + OpOf("adam", {{"Param", "w"}}, {}, {{"beta2", 0.98F}})));
  EXPECT_EQ(Age(), 300);
}

TEST_F(PaddleMeaningTest, TheProgramShowsWhichAreBatchNormStatistics) {
  const std::string block = Saved("bn.w_0", {2}) + Saved("bn.w_1", {2}) + Saved("bn.w_2", {2});
  EXPECT_EQ(VariablesOf(*Opened().reader).at("bn.w_1").kind(), proto::Variable::PARAMETER);
  Write("__model__",
        Block(block + OpOf("batch_norm",
                           {{"Scale", "bn.w_0"}, {"Mean", "bn.w_1"}, {"Variance", "bn.w_2"}})));
  const auto variables = VariablesOf(*Opened().reader);
  EXPECT_EQ(variables.at("bn.w_0").kind(), proto::Variable::PARAMETER);
  EXPECT_EQ(variables.at("bn.w_1").kind(), proto::Variable::STATISTIC);
  EXPECT_EQ(variables.at("bn.w_2").kind(), proto::Variable::STATISTIC);
}

TEST_F(PaddleMeaningTest, OpsShowWhichWayAMatrixLies) {
  std::string block;
  std::map<std::string, std::string> expected;
  const auto add = [&](const std::string& name, const char* mark, const std::string& ops) {
    block += Saved(name, {2, 2}) + ops;
    expected[name] = mark;
  };
  add("a", "inputs first", OpOf("mul", {{"X", "x"}, {"Y", "a"}}));
  add("b", "inputs first", OpOf("fc", {{"Input", "x"}, {"W", "b"}}));
  add("c", "inputs first",
      OpOf("matmul", {{"Y", "c"}}, {{"transpose_X", true}, {"transpose_Y", false}}));
  add("d", "inputs first", OpOf("matmul_v2", {{"Y", "d"}}));
  add("e", "inputs first", OpOf("matmul_v2", {{"X", "e"}}, {{"trans_x", true}}));
  add("f", "", OpOf("matmul", {{"X", "f"}}));
  add("fc_0.w_0", "", OpOf("matmul", {{"Y", "fc_0.w_0"}}, {{"transpose_Y", true}}));
  add("tied", "",
      OpOf("lookup_table_v2", {{"W", "tied"}}) +
          OpOf("matmul_v2", {{"Y", "tied"}}, {{"trans_y", true}}));
  add("both", "unknown", OpOf("lookup_table", {{"W", "both"}}) + OpOf("mul", {{"Y", "both"}}));
  add("left", "unknown", OpOf("matmul", {{"X", "left"}, {"Y", "right"}}));
  add("right", "unknown", "");
  add("recurrent", "unknown", OpOf("lstm", {{"Weight", "recurrent"}}));
  Write("__model__", Block(block));
  EXPECT_EQ(Orientations(), expected);
}

TEST_F(PaddleMeaningTest, WithNoProgramOnlyGeneratedNamesShowWhichWayAMatrixLies) {
  std::map<std::string, std::string> expected = {
      {"fc_0.w_0", "inputs first"}, {"linear_12.w_1", "inputs first"},
      {"embedding_0.w_0", ""},      {"my_fc_0.w_0", "unknown"},
      {"fc_.w_0", "unknown"},       {"fc_0.w_0.t", "unknown"}};
  for (const auto& [name, mark] : expected) Saved(name, {2, 2});
  Saved("linear_0.w_1", {2});
  expected["linear_0.w_1"] = "";
  EXPECT_EQ(Orientations(), expected);
}

}  // namespace
}  // namespace oarlock::checkpoint::paddle
