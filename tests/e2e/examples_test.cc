// The job files that ship.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <random>

#include "base/status.h"
#include "tests/e2e/program.h"

namespace oarlock::testing {
namespace {

class ExamplesTest : public JobTest {
 protected:
  nlohmann::json Train(const std::string& job, const Strings& more) const {
    const ScratchFolder out;
    const Result result = Oarlock(Strings{"train", SourcePath(job), "--out", out.path(), "--json",
                                          "--trainers", "2", "--pservers", "2"} +
                                  more);
    EXPECT_TRUE(Succeeded(result)) << job;
    return nlohmann::json::parse(result.out);
  }
};

class FashionTest : public ExamplesTest {
  void SetUp() override {
    if (!std::filesystem::exists("/usr/share/datasets/fashion-mnist")) {
      GTEST_SKIP() << "needs Debian's dataset-fashion-mnist";
    }
  }
};

TEST_F(FashionTest, BothModelsLearnInAFewSteps) {
  for (const char* job : {"examples/fashion-mlp.yaml", "examples/fashion-cnn.yaml"}) {
    EXPECT_GT(Train(job, {"--set", "train.steps=150"})["eval"]["accuracy"], 0.75) << job;
  }
}

using SlowFashionTest = FashionTest;
TEST_F(SlowFashionTest, TheDemoReachesNinetyPercent) {
  EXPECT_GE(Train("examples/fashion-cnn.yaml", {})["eval"]["accuracy"], 0.90);
}

TEST_F(ExamplesTest, ResNetLearnsColoursFromFilesInCifarsFormat) {
  std::mt19937 random(1);
  std::string records;
  for (int example = 0; example < 48; ++example) {
    records += static_cast<char>(example % 3);
    for (int pixel = 0; pixel < 3072; ++pixel) {
      records += static_cast<char>(random() % 128 + (pixel / 1024 == example % 3 ? 127 : 0));
    }
  }
  const std::string file = folder_.Write("data_batch_1.bin", records);
  const nlohmann::json summary =
      Train("examples/cifar-resnet20.yaml",
            {"--set", "data.train=" + file, "--set", "data.eval=" + file, "--set",
             "train.batch_size=24", "--set", "train.epochs=30", "--set", "train.eval_every=1000"});
  EXPECT_EQ(summary["eval"]["accuracy"], 1);
}

TEST_F(ExamplesTest, TheAdultExamplesReachTheirAucOnTheFilesAsTheyAre) {
  const std::string data = SourcePath("../shared/data/");
  if (!std::filesystem::exists(data + "a9a")) GTEST_SKIP() << "needs UCI Adult and a9a in " << data;
  const auto auc = [&](const char* job, const char* train, const char* eval) {
    return Train(job, {"--set", "data.train=" + data + train, "--set",
                       "data.eval=" + data + eval})["eval"]["auc"];
  };
  EXPECT_GE(auc("examples/adult-wide-deep.yaml", "adult.data", "adult.test"), 0.905);
  EXPECT_GE(auc("examples/libsvm-ftrl.yaml", "a9a", "a9a.t"), 0.900);
}

TEST_F(ExamplesTest, TheCriteoExamplesLearnFromGeneratedFilesAndPredictWithNoLabels) {
  const auto generate = [&](const std::string& name, const std::string& options) {
    const std::string command = fmt::format(
        "python3 '{}' {} '{}'", SourcePath("tools/make_criteo.py"), options, folder_ / name);
    EXPECT_EQ(std::system(command.c_str()), 0);
    return folder_ / name;
  };
  const Strings data = {"--set", "data.train=" + generate("train.txt.gz", "--rows 20000")};
  EXPECT_GT(Train("examples/criteo-dlrm.yaml", data)["eval"]["auc"], 0.6);

  const std::string job = SourcePath("examples/criteo-deepfm.yaml");
  ASSERT_TRUE(Succeeded(Oarlock(Strings{"train", job, "--out", folder_ / "out"} + data)));
  EXPECT_GT(ReadJson(folder_ / "out/summary.json")["eval"]["auc"], 0.6);
  const Result predicted = Oarlock({"predict", job, "--checkpoint", folder_ / "out", "--output",
                                    "-", "--input", generate("test.txt", "--rows 300 --no-label")});
  ASSERT_TRUE(Succeeded(predicted));
  EXPECT_EQ(std::ranges::count(predicted.out, '\n'), 301);
}

TEST_F(ExamplesTest, MatrixFactorizationFindsTastesThatBiasesCannot) {
  std::mt19937 random(1);
  std::array<std::string, 2> files;
  for (int row = 0; row < 11'000; ++row) {
    const uint64_t user = random() % 100;
    const uint64_t item = random() % 100;
    files.at(row / 10'000) +=
        fmt::format("{}\t{}\t{}\t881250949\n", user, item, (user + item) % 2 == 0 ? 5 : 2);
  }
  const nlohmann::json summary = Train(
      "examples/movielens-mf.yaml", {"--set", "data.train=" + folder_.Write("u1.base", files[0]),
                                     "--set", "data.eval=" + folder_.Write("u1.test", files[1])});
  EXPECT_LT(summary["eval"]["rmse"], 0.3);
}

TEST_F(ExamplesTest, TheTutorialsJobLearns) {
  const std::string page = ReadFile(SourcePath("docs/tutorial.md"));
  const size_t start = page.find("```yaml\n") + 8;
  std::string rows = "shown_id,user,item,tags,price,clicked\n";
  for (int row = 0; row < 2000; ++row) {
    rows += fmt::format("{},u{},i{},{},{}.90,{}\n", row, row % 37, row % 50,
                        row % 3 == 0 ? "" : "shoes|sale", row % 91, row % 50 < 15 ? "yes" : "no");
  }
  folder_.Write("clicks.csv", rows);
  EXPECT_GT(Train(folder_.Write("clicks.yaml", page.substr(start, page.find("```", start) - start)),
                  {})["eval"]["auc"],
            0.95);
}

TEST_F(ExamplesTest, TheBenchmarkJobsNeedNoFiles) {
  EXPECT_EQ(Train("bench/jobs/ctr.yaml", {"--set", "train.steps=2"})["examples"], 4096);
  for (const char* job : {"bench/jobs/wide.yaml", "bench/jobs/resnet.yaml"}) {
    EXPECT_EQ(Train(job, {"--set", "train.steps=2"})["examples"], 512) << job;
  }
}

}  // namespace
}  // namespace oarlock::testing
