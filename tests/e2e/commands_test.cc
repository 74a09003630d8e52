// `plan`, `eval` and `predict`, and what every command says of bad input.
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "tests/e2e/program.h"

namespace oarlock::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;

class CommandsTest : public JobTest {
 protected:
  Result Train(const Strings& more = {}) const {
    return Oarlock(Strings{"train", job_, "--out", out_, "--trainers", "2", "--pservers", "2"} +
                   more);
  }

  void Edit(const std::string& name, const std::string& from, const std::string& to) const {
    std::string text = ReadFile(folder_ / name);
    folder_.Write(name, text.replace(text.find(from), from.size(), to));
  }

  const std::string job_ = WriteBusyJob();
  const std::string out_ = folder_ / "out";
};

TEST_F(CommandsTest, TheOutputFolderHasWhatTheManualPromises) {
  const Result result = Train({"--json", "--set", "train.log_every=10"});
  ASSERT_TRUE(Succeeded(result));
  const nlohmann::json summary = ReadJson(out_ + "/summary.json");
  EXPECT_EQ(nlohmann::json::parse(result.out), summary);
  EXPECT_EQ(summary["step"], 30);
  EXPECT_EQ(summary["examples"], 4 * 99 + 2 * 16);
  EXPECT_GT(summary["samples_per_second"], 0);
  EXPECT_EQ(summary["restarts"], 0);
  std::vector<int> steps;
  for (const auto& line : ReadJsonLines(out_ + "/metrics.jsonl")) steps.push_back(line["step"]);
  EXPECT_THAT(steps, ::testing::ElementsAre(1, 10, 20, 30));
  EXPECT_EQ(ReadJsonLines(out_ + "/evals.jsonl").size(), 5);
  for (const char* file : {"checkpoints/step-00000030/manifest.json", "logs/coordinator.log",
                           "logs/pserver-1.log", "logs/trainer-1.log"}) {
    EXPECT_NE(ReadFile(out_ + "/" + file), "") << file;
  }
}

TEST_F(CommandsTest, EvalAndPredictInNewProcessesAgreeWithTraining) {
  ASSERT_TRUE(Succeeded(Train()));
  const nlohmann::json during = ReadJson(out_ + "/summary.json")["eval"];
  const Result evaluated = Oarlock({"eval", job_, "--checkpoint", out_, "--json"});
  ASSERT_TRUE(Succeeded(evaluated));
  const nlohmann::json after = nlohmann::json::parse(evaluated.out);
  EXPECT_NEAR(after["loss"], during["loss"], 1e-4);
  EXPECT_EQ(after["accuracy"], during["accuracy"]);

  std::string unlabelled;
  for (const auto row : absl::StrSplit(ReadFile(folder_ / "rows.csv"), '\n', absl::SkipEmpty())) {
    unlabelled += std::string(row.substr(0, row.rfind(','))) + "\n";
  }
  const Strings predict = {"predict",      job_,
                           "--checkpoint", out_ + "/checkpoints/step-00000030",
                           "--input",      folder_.Write("new.csv", unlabelled),
                           "--output"};
  ASSERT_TRUE(Succeeded(Oarlock(predict + Strings{folder_ / "predicted.csv"})));
  const Strings lines =
      absl::StrSplit(ReadFile(folder_ / "predicted.csv"), '\n', absl::SkipEmpty());
  ASSERT_EQ(lines.size(), 100);
  EXPECT_EQ(lines[0], "class,probability_0,probability_1,probability_2");
  double loss = 0;
  int correct = 0;
  for (int row = 0; row < 99; ++row) {
    const Strings cells = absl::StrSplit(lines[row + 1], ',');
    correct += std::stoi(cells[0]) == row % 3 ? 1 : 0;
    loss -= std::log(std::stod(cells[1 + row % 3])) / 99;
  }
  EXPECT_DOUBLE_EQ(correct / 99.0, during["accuracy"]);
  EXPECT_NEAR(loss, during["loss"], 1e-4);

  EXPECT_THAT(Oarlock(predict + Strings{"-", "--fetch", "out", "--fetch", "bn"}).out,
              StartsWith("out_0,out_1,out_2,bn_0,bn_1,"));
  EXPECT_TRUE(Refused(Oarlock(predict + Strings{"-", "--fetch", "fc_1"}), {"did you mean 'fc1'"}));
  EXPECT_TRUE(Refused(Oarlock(predict + Strings{folder_ / "new.csv"}), {"replace the input"}));
  EXPECT_TRUE(Refused(Oarlock({"eval", job_, "--checkpoint", out_, "--set", "model.fc1.units=9"}),
                      {"fc1.weight", "[9, 384]", "[521, 384]"}));
}

TEST_F(CommandsTest, PlanShowsThePlacementAndTheRpcClientVariables) {
  const Result text = Oarlock({"plan", job_, "--pservers", "3"});
  ASSERT_TRUE(Succeeded(text));
  EXPECT_THAT(text.out, HasSubstr("fc1.weight = pull(rpc_client:0, rpc_client:1)"));
  const nlohmann::json plan = nlohmann::json::parse(Oarlock({"plan", job_, "--json"}).out);
  EXPECT_EQ(plan["parameters"], 6 * 9 + 2 * 6 + 521 * 385 + 3 * 522);
  EXPECT_THAT(Oarlock({"plan", job_, "--dot"}).out, StartsWith("digraph"));
}

TEST_F(CommandsTest, AWrongJobFileGetsOneMessageWithItsLine) {
  Edit("job.yaml", "units: 521", "unit: 521");
  EXPECT_TRUE(Refused(Train(), {"job.yaml:14", "'fc1'", "did you mean 'units'"}));
  Edit("job.yaml", "batch_size", "batchsize");
  EXPECT_TRUE(Refused(Train(), {"job.yaml:25", "did you mean 'batch_size'"}));
  EXPECT_TRUE(Refused(Oarlock({"train", folder_ / "absent.yaml"}), {"absent.yaml"}));
  EXPECT_FALSE(std::filesystem::exists(out_));
}

TEST_F(CommandsTest, AShapeMismatchGetsOneMessageWithBothShapes) {
  Edit("job.yaml", "op: dropout, rate: 0.3", "op: add, in: [fc1, flat]");
  EXPECT_TRUE(Refused(Train(), {"job.yaml:15", "'drop'", "[batch, 521]", "[batch, 384]"}));
}

TEST_F(CommandsTest, ALabelOutOfRangeGetsOneMessageWithItsLine) {
  Edit("rows.csv", ",1\n", ",3\n");
  EXPECT_TRUE(Refused(Train(), {"rows.csv:2", "3"}));
}

TEST_F(CommandsTest, ACutOrMissingDataFileGetsOneMessage) {
  folder_.Write("rows.csv", ReadFile(folder_ / "rows.csv").substr(0, 1000));
  EXPECT_TRUE(Refused(Train(), {"rows.csv:3"}));
  std::filesystem::remove(folder_ / "rows.csv");
  EXPECT_TRUE(Refused(Train(), {"job.yaml:4", "rows.csv"}));
}

TEST_F(CommandsTest, AResumeWithAnotherModelIsRefusedAndOneWithAnotherRateIsLogged) {
  ASSERT_TRUE(Succeeded(Train({"--set", "train.steps=3"})));
  EXPECT_TRUE(Refused(Train({"--set", "model.conv.filters=7"}), {"filters was 6 and is now 7"}));
  const Result resumed = Train({"--set", "optimizer.lr=0.01"});
  ASSERT_TRUE(Succeeded(resumed));
  EXPECT_THAT(resumed.err, HasSubstr("optimizer.lr was 0.002 and is now 0.01"));
}

TEST_F(CommandsTest, TcpNeedsCredentialsAndAUrlIsNeverAFolder) {
  EXPECT_TRUE(Refused(Oarlock({"trainer", "--coordinator", "127.0.0.1:1"}),
                      {"--credentials", "--insecure"}));
  EXPECT_TRUE(Refused(Oarlock({"train", job_, "--out", "gs://bucket/run"}), {"'gs'"}));
  EXPECT_EQ(Oarlock({"train", job_, "--trainers", "0"}).status, 2);
}

TEST_F(CommandsTest, CudaWithoutAGpuIsAnErrorAndAutoSaysWhatItChose) {
  setenv("CUDA_VISIBLE_DEVICES", "", /*replace=*/1);
  const Result cuda = Train({"--device", "cuda"});
  const Result chosen = Train({"--device", "auto"});
  unsetenv("CUDA_VISIBLE_DEVICES");
  EXPECT_TRUE(Refused(cuda, {"cuda"}));
  EXPECT_TRUE(Succeeded(chosen));
  EXPECT_THAT(chosen.err, ::testing::ContainsRegex("device: (cpu|CPU)"));
}

}  // namespace
}  // namespace oarlock::testing
