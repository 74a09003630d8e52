// Models with tables as real processes, from users' files to predictions.
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>

#include <algorithm>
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

class MisreadingTest : public JobTest {
 protected:
  // Trains on train.csv with this data section, whose features are the input `x`.
  Result Train(const std::string& data, const std::string& rows,
               const std::string& first = "embedding, dim: 2") const {
    std::filesystem::remove_all(folder_ / "out");
    folder_.Write("train.csv", rows);
    folder_.Write("job.yaml", fmt::format("data: {{train: train.csv, {}}}\nmodel: [{{in: x, op: "
                                          "{}}}, flatten, {{op: linear, units: 1}}]\n"
                                          "loss: sigmoid_cross_entropy\noptimizer: {{type: adam, "
                                          "lr: 0.1}}\ntrain: {{batch_size: 4, epochs: 3}}\n",
                                          data, first));
    return Oarlock({"train", folder_ / "job.yaml", "--out", folder_ / "out"});
  }

  Result Predict(const std::string& rows, const Strings& more = {}) const {
    return Oarlock(Strings{"predict", folder_ / "job.yaml", "--checkpoint", folder_ / "out",
                           "--output", "-", "--input", folder_.Write("new.csv", rows)} +
                   more);
  }
};

TEST_F(MisreadingTest, NumberedColumnsNeverShift) {
  ASSERT_TRUE(Succeeded(Train(
      "format: csv, header: false, inputs: {x: {columns: 1..2, type: id}, label: {columns: 0}}",
      "0,a,b,z\n1,c,d,z\n")));
  const Result labelled = Predict("0,a,b,z\n1,c,d,z\n");
  ASSERT_TRUE(Succeeded(labelled));
  EXPECT_EQ(Predict("a,b,z\nc,d,z\n").out, labelled.out);
  EXPECT_THAT(Predict("7,0,a,b,z\n").err, ::testing::HasSubstr("has 5 columns"));
}

TEST_F(MisreadingTest, ARangeOfNamesNeverTradesColumns) {
  ASSERT_TRUE(Succeeded(Train("format: csv, inputs: {x: {columns: a..d}, label: {columns: y}}",
                              "y,a,b,c,d\n1,1,2,3,4\n", "tanh")));
  EXPECT_TRUE(Succeeded(Predict("A,B,C,D\n1,2,3,4\n")));
  EXPECT_TRUE(Refused(Predict("y,a,c,b,d\n1,1,3,2,4\n"), {"'c' where", "has 'b'"}));
  EXPECT_THAT(Predict("a,b,c,d\n1,2,3,4\n", {"--set", "data.inputs.x.transform=log1p"}).err,
              ::testing::HasSubstr("in training, and is now"));
}

TEST_F(MisreadingTest, StrayQuotesHideNoRowsAndAHeaderIsNeverGuessed) {
  const std::string data =
      "format: csv, names: [u, v, y], inputs: {x: {columns: [u, v], type: id}, label: {columns: "
      "y}}";
  EXPECT_TRUE(
      Refused(Train(data, "a,b,1\nc,\"Weird,0\ne,f,1\ng,12\",0\n"), {"train.csv:2", "3 lines"}));
  EXPECT_TRUE(Refused(Train(data, "a,b,l\nc,d,0\n"), {"train.csv:1", "set 'header'"}));
  ASSERT_TRUE(Succeeded(Train(data, "a,\"two\nlines\",1\nc,d,0\n")));
  EXPECT_TRUE(Refused(Predict("user,item,click\na,b,1\n"), {"new.csv:1", "set 'header'"}));
  EXPECT_TRUE(Refused(Predict("user,item\na,b\n"), {"new.csv:1", "set 'header'"}));
  EXPECT_EQ(std::ranges::count(Predict("a,b,1\nc,d,0\n").out, '\n'), 3);
}

TEST_F(MisreadingTest, AFileWithNoneOfTheWantedSlotsIsRefused) {
  ASSERT_TRUE(
      Succeeded(Train("format: slots, style: 'slot:value', inputs: {x: {columns: [C1, C2], type: "
                      "id}, label: {columns: label}}",
                      "1 C1:a C2:b\n0 C1:c\n")));
  EXPECT_TRUE(Succeeded(Predict("C2:b\n")));
  EXPECT_TRUE(Refused(Predict("a:C1 b:C2\n"), {"new.csv", "no line has a slot"}));
}

TEST_F(MisreadingTest, PredictNeedsNoColumnThatOnlyWeighsOrGroups) {
  ASSERT_TRUE(
      Succeeded(Train("format: csv, inputs: {x: {columns: u, type: id}, w: {columns: w}, g: "
                      "{columns: g, type: id}, label: {columns: y}}",
                      "u,w,g,y\na,2,k,1\n")));
  EXPECT_TRUE(Succeeded(Predict("u\na\n", {"--set", "loss.example_weight=w", "--set", "group_by=g",
                                           "--set", "metrics=grouped_auc"})));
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
