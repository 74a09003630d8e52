// Checkpoints of jobs that are real processes, on a real disk.
#include <gmock/gmock.h>
#include <sys/mount.h>

#include <csignal>
#include <filesystem>
#include <list>
#include <nlohmann/json.hpp>
#include <random>

#include "checkpoint/reader.h"
#include "tests/e2e/program.h"
#include "tests/support/simulation.h"
#include "tests/support/status.h"

namespace oarlock::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class CheckpointsTest : public JobTest, public ::testing::WithParamInterface<std::string> {
 protected:
  Strings Job(const std::string& command, const Strings& overrides) const {
    Strings arguments = {command, job_, "--set", "checkpoint.layout=" + GetParam()};
    for (const std::string& change : overrides) arguments.push_back("--set=" + change);
    return arguments;
  }

  Strings Train(const Strings& overrides) const {
    return Job("train", overrides) +
           Strings{"--out", out_, "--trainers", "2", "--pservers", "2", "--device", "cpu"};
  }

  // Whether a checkpoint is what an undisturbed job has at its step.
  ::testing::AssertionResult IsTrue(const std::string& path) const {
    const int64_t step = Unwrap(checkpoint::Open(LocalStorage(), path))->manifest()->step();
    const std::string reference = folder_ / "reference";
    if (const auto done = Unwrap(checkpoint::List(LocalStorage(), reference));
        !done.empty() && done.back().step > step) {
      fs::remove_all(reference);
    }
    EXPECT_OK(Simulate(job_, {fmt::format("train.steps={}", step)}, reference));
    return SameBits(ReadTensors(path), ReadTensors(reference)) << " at step " << step;
  }

  void KillDuringSaves(int kills) const {
    std::mt19937 random(kills);
    for (int kill_count = 0; kill_count < kills; ++kill_count) {
      const int64_t before = LastLoggedStep(out_);
      std::vector<pid_t> children;
      {
        Running job(Train({"train.steps=1e8", "train.log_every=1", "checkpoint.every_steps=1",
                           "checkpoint.keep=1"}));
        ASSERT_TRUE(Eventually([&] { return LastLoggedStep(out_) >= before + 4 && Saved(); }));
        usleep(random() % 20'000);
        children = job.Children();
        for (const pid_t child : children) kill(child, SIGSTOP);  // So that all die at one moment.
      }
      ASSERT_TRUE(Eventually([&] { return std::ranges::none_of(children, IsAlive); }));
      for (const auto& listed : Unwrap(checkpoint::List(LocalStorage(), out_))) {
        ASSERT_TRUE(IsTrue(listed.path));
      }
      ASSERT_TRUE(Saved());
    }
  }

  bool Saved() const { return !Unwrap(checkpoint::List(LocalStorage(), out_)).empty(); }

  const std::string job_ = WriteBusyJob();
  const std::string out_ = folder_ / "out";
};

TEST_P(CheckpointsTest, SaveWaitsForACheckpointWhileTheJobGoesOn) {
  EXPECT_TRUE(Refused(Oarlock({"save", out_}), {"no job has started"}));
  Running job(Train({"train.steps=1e8", "train.log_every=1"}) + Strings{"--transport", "tcp"});
  ASSERT_TRUE(Eventually([&] { return LastLoggedStep(out_) > 0; }));
  for (int round = 0; round < 2; ++round) {
    const int64_t before = LastLoggedStep(out_);
    const Result saved = Oarlock({"save", out_, "--json"});
    ASSERT_TRUE(Succeeded(saved));
    const nlohmann::json reply = nlohmann::json::parse(saved.out);
    EXPECT_GT(reply["step"], before);
    ASSERT_TRUE(Succeeded(Oarlock({"ckpt", "verify", reply["path"]})));
    ASSERT_TRUE(Eventually([&] { return LastLoggedStep(out_) > reply["step"]; }));
  }
  kill(job.pid(), SIGTERM);
  EXPECT_EQ(job.Wait().status, 128 + SIGTERM);
  EXPECT_TRUE(IsTrue(Unwrap(checkpoint::List(LocalStorage(), out_)).at(0).path));
  EXPECT_EQ(Oarlock({"save", out_}).status, 1);
}

TEST_P(CheckpointsTest, KilledAtAnyPointOfASaveAJobLeavesOnlyWholeCheckpoints) {
  KillDuringSaves(5);
}

class SlowCheckpointsTest : public CheckpointsTest {};

TEST_P(SlowCheckpointsTest, ManyMoreKillsLeaveOnlyWholeCheckpoints) { KillDuringSaves(60); }

TEST_P(CheckpointsTest, WithAPrivateFolderForEachProcessOneCompleteCheckpointResults) {
  const std::string address = "unix:" + folder_ / "coordinator";
  const fs::path home = fs::current_path();
  for (const int pservers : {2, 3}) {
    // This one path is another folder to each process.
    std::vector<Strings> commands(pservers, {"pserver", "--coordinator", address});
    commands.push_back({"trainer", "--coordinator", address, "--device", "cpu"});
    commands.insert(commands.begin(),
                    Job("coordinator", {fmt::format("train.steps={}", 4 * pservers)}) +
                        Strings{"--out", "/proc/self/cwd/out", "--listen", address, "--trainers",
                                "1", "--pservers", std::to_string(pservers)});
    std::list<Running> roles;
    for (const Strings& command : commands) {
      const std::string own = folder_ / fmt::format("host-{}", roles.size());
      fs::create_directories(own);
      fs::current_path(own);
      roles.emplace_back(command);
    }
    fs::current_path(home);
    for (Running& role : roles) ASSERT_TRUE(Succeeded(role.Wait()));
  }
  EXPECT_TRUE(IsTrue(folder_ / "host-0/out"));
  EXPECT_EQ(ReadJson(folder_ / "host-0/out/summary.json")["step"], 12);
  EXPECT_TRUE(fs::is_empty(folder_ / "host-1"));
}

TEST_P(CheckpointsTest, FallingBackFromADamagedCheckpointIsAnnouncedWithTheFile) {
  ASSERT_TRUE(Succeeded(Oarlock(Train({"train.steps=4", "checkpoint.every_steps=2"}))));
  std::string damaged;
  for (const auto& entry : fs::recursive_directory_iterator(out_)) {
    const bool newest = entry.path().string().find("step-00000004") != std::string::npos;
    if (newest && entry.is_regular_file() && entry.file_size() > 100'000) damaged = entry.path();
  }
  std::string bytes = ReadFile(damaged);
  bytes[50'000] ^= 1;
  folder_.Write(damaged, bytes);
  EXPECT_EQ(Oarlock({"ckpt", "verify", out_}).status, 1);
  const Result resumed = Oarlock(Train({"train.steps=6"}));
  ASSERT_TRUE(Succeeded(resumed));
  EXPECT_THAT(resumed.err,
              ::testing::ContainsRegex("falling back to an older checkpoint: [^\n]*" + damaged));
  EXPECT_THAT(resumed.err, HasSubstr("resuming at step 2"));
  EXPECT_TRUE(IsTrue(out_));
}

TEST_P(SlowCheckpointsTest, OnAFullDiskTheOldCheckpointSurvivesAndTheErrorHasThePathAndTheReason) {
  fs::create_directories(out_);
  const char* room = GetParam() == "combined" ? "size=6m" : "size=4m";
  if (mount("tmpfs", out_.c_str(), "tmpfs", 0, room) != 0) GTEST_SKIP() << "needs to mount a tmpfs";
  const Strings job = Train({"train.steps=6", "checkpoint.every_steps=3", "checkpoint.keep=1"});
  EXPECT_TRUE(Succeeded(Oarlock(Train({"train.steps=3"}))));
  const Result full = Oarlock(job);
  EXPECT_EQ(full.status, 1);
  EXPECT_THAT(full.err,
              ::testing::ContainsRegex("checkpoints/step-00000006.*No space left on device"));
  EXPECT_TRUE(IsTrue(out_));
  EXPECT_EQ(mount("tmpfs", out_.c_str(), "tmpfs", MS_REMOUNT, "size=9m"), 0);
  EXPECT_TRUE(Succeeded(Oarlock(job)));
  EXPECT_TRUE(IsTrue(out_));
  umount2(out_.c_str(), MNT_DETACH);
}

TEST_P(CheckpointsTest, AConvertedCheckpointIsTheSameAndOneOfWeightsAloneStillPredicts) {
  ASSERT_TRUE(Succeeded(Oarlock(Train({"train.steps=5"}))));
  const std::string other = GetParam() == "combined" ? "per-variable" : "combined";
  const std::string whole = folder_ / "whole";
  const std::string weights = folder_ / "weights";
  ASSERT_TRUE(Succeeded(Oarlock({"ckpt", "convert", out_, whole, "--layout", other})));
  ASSERT_TRUE(
      Succeeded(Oarlock({"ckpt", "convert", out_, weights, "--layout", other, "--weights-only"})));
  EXPECT_TRUE(Succeeded(Oarlock({"ckpt", "diff", out_, whole})));
  EXPECT_EQ(Oarlock({"ckpt", "diff", out_, weights}).status, 1);
  const Result served = Oarlock({"eval", job_, "--checkpoint", weights, "--json"});
  ASSERT_TRUE(Succeeded(served));
  EXPECT_EQ(served.out, Oarlock({"eval", job_, "--checkpoint", out_, "--json"}).out);
}

TEST_P(CheckpointsTest, EvalReadsTheJobsOwnStartAsTrainingWouldByAnyPath) {
  ASSERT_TRUE(Succeeded(Oarlock(Train({"train.steps=3"}))));
  const Result renamed = Oarlock(
      Job("eval",
          {"model.out.name=head", "loss.in=head",
           fmt::format("train.init_from={{path: {}/../out, rename: {{from: out, to: head}}}}",
                       out_)}) +
      Strings{"--checkpoint", out_});
  ASSERT_TRUE(Succeeded(renamed));
  EXPECT_EQ(renamed.out, Oarlock({"eval", job_, "--checkpoint", out_}).out);
}

TEST_P(CheckpointsTest, AnImportedPaddleModelStartsAJobWithItsLinearWeightsTransposed) {
  const std::string model = SourcePath("../shared/paddle/pdmodel-lenet");
  if (!fs::exists(model)) GTEST_SKIP() << "needs " << model;
  const std::string imported = folder_ / "imported";
  ASSERT_TRUE(
      Succeeded(Oarlock({"ckpt", "import-paddle", model, imported, "--layout", GetParam()})));
  ASSERT_TRUE(
      Succeeded(Oarlock(Train({"train.steps=0", "model.fc1.units=84", "model.out.units=10",
                               fmt::format("train.init_from={{path: {}, only: out.weight, rename: "
                                           "{{from: linear_2.w_0, to: out.weight}}}}",
                                           imported)}))));
  const std::vector<float> theirs = ReadTensors(imported).at("linear_2.w_0");
  const std::vector<float> ours = ReadTensors(out_).at("out.weight");
  for (int at = 0; at < 840; ++at) ASSERT_EQ(ours.at(at), theirs.at(at % 84 * 10 + at / 84));
}

TEST_P(CheckpointsTest, PlanReportsWhatARestoreWouldLoadSkipAndLack) {
  ASSERT_TRUE(Succeeded(Oarlock(Train({"train.steps=1", "optimizer=sgd"}))));
  const Strings changed = {"model.out.name=head", "loss.in=head",
                           fmt::format("train.init_from={{path: {}, skip: bn}}", out_)};
  const Result lacking = Oarlock(Job("plan", changed) + Strings{"--json"});
  EXPECT_EQ(lacking.status, 2);
  const nlohmann::json restore = nlohmann::json::parse(lacking.out)["restore"];
  EXPECT_EQ(restore["load"].size(), 3);
  EXPECT_EQ(restore["initialize"].size(), 4);
  EXPECT_THAT(restore["lack"], ElementsAre("head.weight", "head.bias"));
  EXPECT_THAT(restore["skip"], ::testing::Contains("out.weight"));

  const Result resume = Oarlock(Job("plan", {"optimizer=sgd"}) + Strings{"--checkpoint", out_});
  ASSERT_TRUE(Succeeded(resume));
  EXPECT_THAT(resume.out, ::testing::ContainsRegex("load +fc1.weight\n"));
  EXPECT_THAT(resume.out, HasSubstr("train.steps was 1 and is now 30"));
}

const auto kLayouts = ::testing::Values("per-variable", "combined");
std::string LayoutName(const ::testing::TestParamInfo<std::string>& layout) {
  return layout.index == 0 ? "PerVariable" : "Combined";
}
INSTANTIATE_TEST_SUITE_P(Layouts, CheckpointsTest, kLayouts, LayoutName);
INSTANTIATE_TEST_SUITE_P(Layouts, SlowCheckpointsTest, kLayouts, LayoutName);

}  // namespace
}  // namespace oarlock::testing
