// Models with tables as real processes, from users' files to predictions.
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <nlohmann/json.hpp>

#include "tests/e2e/program.h"
#include "tests/support/simulation.h"
#include "tests/support/status.h"

namespace oarlock::testing {
namespace {

class ClicksTest : public JobTest {
 protected:
  Result Train(const Strings& more = {}) const {
    std::filesystem::remove_all(out_);
    return Oarlock(Strings{"train", job_, "--out", out_, "--device", "cpu"} + more);
  }

  const std::string job_ = WriteClickJob();
  const std::string out_ = folder_ / "out";
};

TEST_F(ClicksTest, EveryTransportEndsWithTheSameBitsAsTheSimulation) {
  ASSERT_OK(Simulate(job_, {}, folder_ / "simulated"));
  for (const char* transport : {"auto", "tcp"}) {
    ASSERT_TRUE(Succeeded(Train({"--trainers", "3", "--pservers", "2", "--transport", transport})));
    EXPECT_TRUE(Succeeded(Oarlock({"ckpt", "diff", out_, folder_ / "simulated"}))) << transport;
  }
}

TEST_F(ClicksTest, AFileAsPeopleSaveItGivesTheSameWeights) {
  ASSERT_TRUE(Succeeded(Train()));
  const Tensors expected = ReadTensors(out_);
  const std::string clean = ReadFile(folder_ / "clicks.csv");
  const std::string saved[] = {
      "\xEF\xBB\xBF" + absl::StrReplaceAll(clean, {{"\n", "\r\n"}}),
      absl::StrReplaceAll(clean, {{",", " ; "}, {"\n", "\n\n"}}),
      "Price,USER,Item,History,Tags,Click" +
          clean.substr(clean.find('\n'), clean.size() - clean.find('\n') - 1)};
  for (const std::string& text : saved) {
    folder_.Write("clicks.csv", text);
    ASSERT_TRUE(Succeeded(Train()));
    EXPECT_TRUE(SameBits(ReadTensors(out_), expected)) << text.substr(0, 60);
  }
  folder_.Write("clicks.csv", clean + "5,u1,i2\n");
  EXPECT_TRUE(Refused(Train(), {"clicks.csv:197:4"}));
}

TEST_F(ClicksTest, EvalAndPredictAgreeWithTrainingAndCarryAColumnThroughAsText) {
  ASSERT_TRUE(Succeeded(Train({"--trainers", "2", "--pservers", "3"})));
  const Result evaluated = Oarlock({"eval", job_, "--checkpoint", out_, "--json"});
  ASSERT_TRUE(Succeeded(evaluated));
  const nlohmann::json after = nlohmann::json::parse(evaluated.out);
  const nlohmann::json summary = ReadJson(out_ + "/summary.json");
  for (const auto& [name, value] : summary["eval"].items())
    EXPECT_NEAR(after[name], value, 1e-3) << name;

  const Strings predict = {"predict", job_, "--checkpoint", out_, "--output", "-", "--input"};
  const Strings all = absl::StrSplit(Oarlock(predict + Strings{folder_ / "clicks.csv"}).out, '\n');
  const Strings rows = absl::StrSplit(ReadFile(folder_ / "clicks.csv"), '\n');
  const auto unlabelled = [&](int row) { return rows[row].substr(0, rows[row].rfind(',')); };
  const Result carried = Oarlock(
      predict +
      Strings{folder_.Write("new.csv", fmt::format("key,{}\n-7,{}\n\"=a,\"\"b\",{}\n",
                                                   unlabelled(0), unlabelled(9), unlabelled(2))),
              "--carry", "key"});
  ASSERT_TRUE(Succeeded(carried));
  const Strings lines = absl::StrSplit(carried.out, '\n');
  ASSERT_THAT(lines, ::testing::ElementsAre("key,probability", ::testing::StartsWith("-7,"),
                                            ::testing::StartsWith("\"'=a,\"\"b\","), ""));
  for (const auto& [line, row] : {std::pair(1, 9), {2, 2}}) {
    EXPECT_NEAR(std::stod(lines[line].substr(lines[line].rfind(',') + 1)), std::stod(all.at(row)),
                1e-5);
  }
}

}  // namespace
}  // namespace oarlock::testing
