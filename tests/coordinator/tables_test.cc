// Jobs with tables, on simulated clusters.
#include <cmath>
#include <filesystem>
#include <limits>
#include <nlohmann/json.hpp>

#include "checkpoint/reader.h"
#include "tests/support/jobs.h"
#include "tests/support/simulation.h"
#include "tests/support/status.h"

namespace oarlock::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::Pair;

class TablesTest : public JobTest {
 protected:
  // The sum of an example's rows, from zero, against a target: at first each of its ids has the
  // gradient -2 * target.
  StatusOr<Rows> Train(const std::string& rows, const Strings& overrides,
                       ClusterShape shape = {}) const {
    folder_.Write("rows.csv", rows);
    const std::string job = folder_.Write("job.yaml", R"(
data:
  format: csv
  train: rows.csv
  header: false
  separator: ","
  shuffle: false
  inputs: {ids: {columns: [0], type: raw_id, split: "|"}, target: {columns: [1], type: label}}
model:
  - {name: table, op: embedding, in: ids, dim: 1, init: zeros}
  - {name: out, op: flatten}
loss: {op: mse}
optimizer: {type: sgd, lr: 1}
train: {batch_size: 8}
)");
    std::filesystem::remove_all(out_);
    RETURN_IF_ERROR(Simulate(job, overrides, out_, shape));
    return RowsOf(ReadTensors(out_), "table");
  }

  static Tensors Run(const std::string& job, const Strings& overrides, ClusterShape shape = {}) {
    const ScratchFolder out;
    EXPECT_OK(Simulate(job, overrides, out.path(), shape));
    return ReadTensors(out.path());
  }

  const std::string out_ = folder_ / "out";
};

TEST_F(TablesTest, RowsAreAveragedOverExamplesWithIdsRepeatedWithinAndAcrossTrainers) {
  const std::string rows = "1|1,4\n1,4\n2,8\n1|2,-4\n3,12\n,100\n2,4\n1|3|3,4\n";
  const Rows expected = {{1, {3}}, {2, {2}}, {3, {5}}};
  EXPECT_EQ(Unwrap(Train(rows, {})), expected);
  EXPECT_EQ(Unwrap(Train(rows, {}, {.trainers = 4, .pservers = 3})), expected);
}

TEST_F(TablesTest, NoIdIsSpecial) {
  const Rows rows = Unwrap(
      Train("0,4\n-1,8\n-2,12\n9007199254740992,16\n9007199254740993,20\n9223372036854775807,24\n"
            "-9223372036854775808,28\n18446744073709551613,32\n",
            {}, {.pservers = 2}));
  constexpr uint64_t kMost = std::numeric_limits<uint64_t>::max();
  EXPECT_EQ(rows, (Rows{{0, {1}},
                        {kMost, {2}},
                        {kMost - 1, {3}},
                        {uint64_t{1} << 53, {4}},
                        {(uint64_t{1} << 53) + 1, {5}},
                        {kMost / 2, {6}},
                        {kMost / 2 + 1, {7}},
                        {kMost - 2, {8}}}));
}

TEST_F(TablesTest, ABatchWithNoIdForSomePserversOrForAnyIsFine) {
  EXPECT_THAT(Unwrap(Train(",1\n7,1\n", {"train.batch_size=1"}, {.trainers = 2, .pservers = 5})),
              ElementsAre(Pair(7, ElementsAre(2))));
}

TEST_F(TablesTest, EvaluationAddsNoRowsAndReadsUnknownIdsAsZeros) {
  const std::string unseen = folder_.Write("unseen.csv", "8,3\n9|10,3\n");
  EXPECT_EQ(Unwrap(Train("7,1\n", {"data.eval=" + unseen, "model.table.init=normal"})).size(), 1);
  EXPECT_EQ(ReadJson(out_ + "/summary.json")["eval"]["loss"], 9);
}

TEST_F(TablesTest, ClippingCountsRowsAndDenseGradientsTogether) {
  // The bias has the gradient 2, and two rows have 2 and 4: a norm of sqrt(24).
  const Rows rows =
      Unwrap(Train("1|2|2,-1\n",
                   {"model=[{name: table, op: embedding, in: ids, dim: 1, init: zeros},"
                    " flatten, {name: b, op: bias}]",
                    "optimizer.clip_norm=1"},
                   {.pservers = 3}));
  const auto near = [](double value) {
    return ElementsAre(FloatNear(value / std::sqrt(24), 1e-6));
  };
  EXPECT_THAT(rows, ElementsAre(Pair(1, near(-2)), Pair(2, near(-4))));
}

TEST_F(TablesTest, AnIdGetsItsRowAtItsNthSightingAndLosesItWithAge) {
  const Strings policy = {"model.table.admit_after=3", "model.table.max_age=2",
                          "train.batch_size=2"};
  EXPECT_THAT(Unwrap(Train("1|2,1\n1|3|3|3,1\n1,1\n2,1\n", policy, {2, 2})),
              ElementsAre(Pair(1, ElementsAre(1)), Pair(3, ElementsAre(3))));
  EXPECT_THAT(Unwrap(Train("3|3|3,1\n,1\n,1\n,1\n,1\n,1\n,1\n,1\n4|4|4,1\n", policy, {2, 2})),
              ElementsAre(::testing::Key(4)));
}

TEST_F(TablesTest, AnOverflowInARowStopsTheJobByName) {
  EXPECT_TRUE(Fails(Train("1,1\n2,3e38\n", {"train.batch_size=1"}, {.pservers = 2}),
                    StatusCode::kAborted, "step 2", "'table'", "not finite"));
}

TEST_F(TablesTest, AnyClusterEndsWithTheSameBitsAndMetricsUnderAdmissionAndEviction) {
  const std::string job = WriteClickJob();
  ASSERT_OK(Simulate(job, {}, out_));
  const Tensors expected = ReadTensors(out_);
  EXPECT_THAT(RowsOf(expected, "bags").size(),
              ::testing::AllOf(::testing::Gt(200), ::testing::Le(300)));
  EXPECT_FALSE(expected.at("items/sighted_ids").empty());
  const nlohmann::json metrics = ReadJson(out_ + "/summary.json")["eval"];
  EXPECT_GT(metrics["auc"], 0.7);
  for (const ClusterShape shape : {ClusterShape{2, 3, 1}, {4, 2, 2}, {3, 7, 3}}) {
    std::filesystem::remove_all(out_);
    ASSERT_OK(Simulate(job, {}, out_, shape));
    EXPECT_TRUE(SameBits(ReadTensors(out_), expected));
    EXPECT_EQ(ReadJson(out_ + "/summary.json")["eval"], metrics);
  }
}

TEST_F(TablesTest, EachRowOptimizerResumesFromEitherLayoutOnOtherPserversWithTheSameBits) {
  const std::string job = WriteClickJob();
  for (const char* optimizer : {"sgd", "{type: sgd, momentum: 0.9}", "adam", "adamw", "adagrad",
                                "{type: rmsprop, momentum: 0.5}", "rowwise_adagrad", "ftrl"}) {
    const std::string choice = fmt::format("model.items.optimizer={}", optimizer);
    const Tensors expected = Run(job, {choice, "train.steps=20"});
    for (const char* layout : {"checkpoint.layout=per-variable", "checkpoint.layout=combined"}) {
      std::filesystem::remove_all(out_);
      ASSERT_OK(Simulate(job, {choice, layout, "train.steps=10"}, out_, {2, 2}));
      ASSERT_OK(Simulate(job, {choice, layout, "train.steps=20"}, out_,
                         {3, 5, 0, /*private_storage=*/true}));
      EXPECT_TRUE(SameBits(ReadTensors(out_), expected)) << optimizer << ", " << layout;
    }
  }
}

TEST_F(TablesTest, RowsSavedWhileTrainingGoesOnAreThoseOfTheirOwnStep) {
  const std::string job = WriteClickJob();
  ASSERT_OK(
      Simulate(job, {"checkpoint={every_steps: 3, keep: 99}", "train.steps=15"}, out_, {2, 2}));
  for (const auto& [step, path] : Unwrap(checkpoint::List(LocalStorage(), out_))) {
    EXPECT_TRUE(SameBits(ReadTensors(path), Run(job, {fmt::format("train.steps={}", step)})))
        << step;
  }
}

TEST_F(TablesTest, AFrozenTableKeepsTheRowsThatItStartedFrom) {
  const std::string job = WriteClickJob();
  ASSERT_OK(Simulate(job, {"train.steps=5"}, out_, {1, 2}));
  const Tensors source = ReadTensors(out_);
  const Tensors tuned = Run(job, {"train.init_from=" + out_, "model.items.frozen=true"}, {2, 3});
  EXPECT_EQ(RowsOf(tuned, "items"), RowsOf(source, "items"));
  EXPECT_NE(RowsOf(tuned, "bags"), RowsOf(source, "bags"));
}

}  // namespace
}  // namespace oarlock::testing
