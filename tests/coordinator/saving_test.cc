// Saving, keeping and restoring, in each layout.
#include <filesystem>
#include <nlohmann/json.hpp>

#include "checkpoint/reader.h"
#include "tests/support/jobs.h"
#include "tests/support/simulation.h"
#include "tests/support/status.h"

namespace oarlock::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;

class SavingTest : public JobTest, public ::testing::WithParamInterface<std::string> {
 protected:
  Status Train(int steps, Strings overrides = {}, ClusterShape shape = {}) const {
    overrides.push_back(fmt::format("train.steps={}", steps));
    overrides.push_back("checkpoint.layout=" + GetParam());
    return Simulate(job_, overrides, out_, shape);
  }

  // One trainer and one pserver, never stopped, in the default layout.
  Tensors Reference(int steps, Strings overrides = {}) const {
    const ScratchFolder out;
    overrides.push_back(fmt::format("train.steps={}", steps));
    EXPECT_OK(Simulate(job_, overrides, out.path()));
    return ReadTensors(out.path());
  }

  std::vector<int64_t> Steps() const {
    std::vector<int64_t> steps;
    for (const auto& listed : Unwrap(checkpoint::List(LocalStorage(), out_))) {
      steps.push_back(listed.step);
    }
    return steps;
  }

  // The largest file of a checkpoint.
  std::string FileOf(int64_t step) const {
    const fs::path stem = fmt::format("{}/checkpoints/step-{:08}", out_, step);
    if (!fs::is_directory(stem)) return stem.string() + ".safetensors";
    const std::vector<fs::directory_entry> files(fs::directory_iterator(stem), {});
    return std::ranges::max(files, {}, [](const auto& file) { return file.file_size(); }).path();
  }

  void FlipAByte(const std::string& file) const {
    std::string bytes = ReadFile(file);
    bytes[bytes.size() / 2] ^= 1;
    folder_.Write(file, bytes);
  }

  const std::string job_ = WriteBusyJob();
  const std::string out_ = folder_ / "out";
};

TEST_P(SavingTest, AClusterSavesTheSameLogicalVariablesAsOneProcessAndNoHandle) {
  ASSERT_OK(Train(9, {}, {3, 4}));
  const auto reader = Unwrap(checkpoint::Open(LocalStorage(), out_));
  Strings names;
  for (const proto::Variable& variable : reader->manifest()->variables()) {
    names.push_back(variable.name());
  }
  EXPECT_THAT(names, ::testing::UnorderedElementsAre(
                         "conv.weight", "bn.weight", "bn.bias", "bn.running_mean", "bn.running_var",
                         "fc1.weight", "fc1.bias", "out.weight", "out.bias"));
  EXPECT_TRUE(SameBits(ReadTensors(out_), Reference(9)));
  EXPECT_EQ(reader->manifest()->epoch(), 1);
  EXPECT_EQ(reader->manifest()->epoch_offset(), 32);
  EXPECT_EQ(fs::is_directory(reader->path()), GetParam() == "per-variable");
}

TEST_P(SavingTest, EachOptimizerResumesAtAndWithinAnEpochOnOtherClustersWithTheSameBits) {
  for (const char* settings : {"{type: sgd, lr: 0.01, momentum: 0.9, nesterov: true}", "adam",
                               "adamw", "adagrad", "{type: rmsprop, lr: 0.001, momentum: 0.5}"}) {
    const Strings optimizer = {fmt::format("optimizer={}", settings)};
    fs::remove_all(out_);
    ASSERT_OK(Train(7, optimizer, {2, 2}));
    ASSERT_OK(Train(10, optimizer, {1, 5}));
    ASSERT_OK(Train(15, optimizer, {4, 1}));
    ASSERT_OK(Train(20, optimizer, {3, 3}));
    EXPECT_TRUE(SameBits(ReadTensors(out_), Reference(20, optimizer))) << settings;
  }
}

TEST_P(SavingTest, AJobMayChangeItsLayoutWhenItResumes) {
  const char* other = GetParam() == "combined" ? "per-variable" : "combined";
  ASSERT_OK(
      Simulate(job_, {"train.steps=4", fmt::format("checkpoint.layout={}", other)}, out_, {1, 2}));
  ASSERT_OK(Train(8, {"checkpoint.keep=1"}, {1, 3}));
  EXPECT_THAT(Steps(), ElementsAre(8));
  EXPECT_TRUE(SameBits(ReadTensors(out_), Reference(8)));
}

TEST_P(SavingTest, EveryCheckpointWrittenWhileTrainingGoesOnHoldsItsOwnStep) {
  ASSERT_OK(Train(8, {"checkpoint={every_steps: 2, keep: 100}"}, {2, 2}));
  ASSERT_THAT(Steps(), ElementsAre(2, 4, 6, 8));
  for (const auto& [step, path] : Unwrap(checkpoint::List(LocalStorage(), out_))) {
    EXPECT_TRUE(SameBits(ReadTensors(path), Reference(step)));
  }
}

TEST_P(SavingTest, SavesFallDueByTheClock) {
  ASSERT_OK(Train(30, {"checkpoint={every_seconds: 0.1, keep: 100}"}, {2, 2}));
  EXPECT_GT(Steps().size(), 2);
}

TEST_P(SavingTest, PserversThatSeeNoFilesStartSaveAndResumeThroughTheCoordinator) {
  const std::string source = folder_ / "source";
  ASSERT_OK(Simulate(job_, {"train.steps=2"}, source));
  const Strings start = {"train.init_from=" + source};
  ASSERT_OK(Train(5, start, {.pservers = 2, .private_storage = true}));
  ASSERT_OK(Train(9, start, {.pservers = 3, .private_storage = true}));
  EXPECT_TRUE(SameBits(ReadTensors(out_), Reference(9, start)));
}

TEST_P(SavingTest, EveryNthAndTheBestStayBesideTheNewestEvenAcrossAResume) {
  // The labels are shifted, so the loss soon rises for good.
  std::string rows = ReadFile(folder_ / "rows.csv");
  for (size_t end = 0; (end = rows.find('\n', end + 1)) != std::string::npos;) {
    rows[end - 1] = static_cast<char>('0' + (rows[end - 1] - '0' + 1) % 3);
  }
  const Strings policy = {
      "data.eval=" + folder_.Write("shifted.csv", rows), "train.eval_every=3",
      "checkpoint={every_steps: 2, keep: 2, keep_every_steps: 10, keep_best: loss}"};
  ASSERT_OK(Train(15, policy, {2, 2, 1}));
  ASSERT_OK(Train(27, policy, {2, 2, 2}));
  const nlohmann::json evaluations = ReadJsonLines(out_ + "/evals.jsonl");
  const int64_t best = std::ranges::min(evaluations.get<std::vector<nlohmann::json>>(), {},
                                        [](const auto& line) { return line["loss"]; })["step"];
  ASSERT_LT(best, 10);
  EXPECT_THAT(Steps(), ElementsAre(best, 10, 20, 26, 27));
  EXPECT_EQ(ReadJson(out_ + "/summary.json")["best_step"], best);
}

TEST_P(SavingTest, TheBestGivesWayToABetterOne) {
  ASSERT_OK(Train(21, {"checkpoint={keep: 1, keep_best: loss}"}, {2, 2}));
  EXPECT_THAT(Steps(), ElementsAre(21));
  EXPECT_TRUE(IsBadInput(Train(30, {"checkpoint.keep_best=auc"}), "keep_best", "accuracy"));
}

TEST_P(SavingTest, AFlippedByteACutFileOrAMissingOneFallsBackToAnOlderCheckpoint) {
  const Strings policy = {"checkpoint={every_steps: 2, keep: 4}"};
  ASSERT_OK(Train(8, policy, {1, 2}));
  FlipAByte(FileOf(8));
  fs::resize_file(FileOf(6), 1000);
  fs::remove(FileOf(4));
  ASSERT_OK(Train(9, {"checkpoint={every_steps: 3, keep: 1}", "train.log_every=1"}, {1, 3}));
  EXPECT_THAT(Steps(), ElementsAre(9));
  EXPECT_TRUE(SameBits(ReadTensors(out_), Reference(9)));
  EXPECT_EQ(ReadJsonLines(out_ + "/metrics.jsonl")[2]["step"], 3);
}

TEST_P(SavingTest, WithNothingOlderDamageIsAnErrorAndNeverAFreshStart) {
  ASSERT_OK(Train(3));
  const std::string file = FileOf(3);
  FlipAByte(file);
  EXPECT_TRUE(Fails(Train(6), StatusCode::kDataLoss, file, "no older checkpoint"));
  fs::resize_file(
      GetParam() == "combined" ? file : out_ + "/checkpoints/step-00000003/manifest.json", 9);
  EXPECT_TRUE(Fails(Train(6), StatusCode::kDataLoss, "step-00000003", "no older checkpoint"));
  EXPECT_THAT(Steps(), ElementsAre(3));
}

TEST_P(SavingTest, ACheckpointThatHasVanishedIsDamageToo) {
  ASSERT_OK(Train(3));
  fs::remove(GetParam() == "combined" ? FileOf(3)
                                      : out_ + "/checkpoints/step-00000003/manifest.json");
  EXPECT_TRUE(Fails(Train(6), StatusCode::kDataLoss, "step 3", "missing", "no older checkpoint"));
}

TEST_P(SavingTest, PruningALinkToAnotherRunsCheckpointLeavesThatWhole) {
  const std::string other = folder_ / "other";
  ASSERT_OK(Simulate(job_, {"train.steps=2", "checkpoint.layout=" + GetParam()}, other));
  const fs::path linked = Unwrap(checkpoint::List(LocalStorage(), other)).at(0).path;
  fs::create_directories(out_ + "/checkpoints");
  fs::create_symlink(linked, out_ / ("checkpoints" / linked.filename()));
  ASSERT_OK(Train(4, {"checkpoint.keep=1"}));
  EXPECT_THAT(Steps(), ElementsAre(4));
  EXPECT_TRUE(SameBits(ReadTensors(other), Reference(2)));
}

TEST_P(SavingTest, ACheckpointOfTheFirstFormatStillResumes) {
  const std::string fixtures = SourcePath("tests/checkpoint/format-1/");
  fs::copy(fixtures + GetParam(), out_, fs::copy_options::recursive);
  ASSERT_OK(Simulate(fixtures + "job.yaml", {"train.steps=8", "train.log_every=1"}, out_, {1, 2}));
  EXPECT_EQ(ReadJsonLines(out_ + "/metrics.jsonl")[0]["step"], 6);
  EXPECT_EQ(Steps().back(), 8);
}

TEST_P(SavingTest, TheDebrisOfAFailedSaveGoesAndItsStepSavesAgain) {
  ASSERT_OK(Train(2));
  const std::string stray = folder_.Write("out/checkpoints/step-00000004/.1-1.partial", "cut");
  const std::string later = folder_.Write("out/checkpoints/step-00000099/.1-2.partial", "cut");
  ASSERT_OK(Train(4));
  EXPECT_THAT(Steps(), ElementsAre(2, 4));
  EXPECT_FALSE(fs::exists(stray) || fs::exists(fs::path(later).parent_path()));
}

INSTANTIATE_TEST_SUITE_P(Layouts, SavingTest, ::testing::Values("per-variable", "combined"),
                         [](const auto& layout) {
                           return layout.index == 0 ? "PerVariable" : "Combined";
                         });

}  // namespace
}  // namespace oarlock::testing
