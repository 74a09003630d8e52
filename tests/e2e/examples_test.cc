// The job files that ship.
#include <filesystem>
#include <nlohmann/json.hpp>
#include <random>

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

TEST_F(ExamplesTest, TheBenchmarkJobsNeedNoFiles) {
  for (const char* job : {"bench/jobs/wide.yaml", "bench/jobs/resnet.yaml"}) {
    EXPECT_EQ(Train(job, {"--set", "train.steps=2"})["examples"], 512) << job;
  }
}

}  // namespace
}  // namespace oarlock::testing
