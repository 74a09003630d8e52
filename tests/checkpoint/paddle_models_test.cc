// Public models, against figures from an independent parser. They are not part of the repository.
#include <cmath>
#include <sstream>

#include "tests/checkpoint/paddle_fixture.h"

namespace oarlock::checkpoint::paddle {
namespace {

using testing::Unwrap;

class PaddleModelsTest : public PaddleTest {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(folder_)) GTEST_SKIP() << folder_ << " is absent";
  }

  // Imports the model into each layout, checks every tensor, and returns the variables.
  std::map<std::string, proto::Variable> Check(const std::string& model, size_t tensors) const {
    std::unique_ptr<Reader> reader;
    for (const auto layout :
         {proto::CheckpointPolicy::PER_VARIABLE, proto::CheckpointPolicy::COMBINED}) {
      const std::string target = out_ / std::to_string(layout);
      Unwrap(ImportModel(LocalStorage(), {folder_ + model}, target, layout));
      reader = Unwrap(Open(LocalStorage(), target));
      EXPECT_EQ(reader->tensors().size(), tensors);
      EXPECT_EQ(CheckRows(*reader, folder_ + "expected/" + model + ".tsv"), tensors);
    }
    return VariablesOf(*reader);
  }

  static size_t CheckRows(const Reader& reader, const std::string& path) {
    std::istringstream rows(testing::ReadFile(path));
    std::string name, type, shape;
    std::getline(rows, name);
    size_t count = 0;
    for (double sum = 0, size = 0, first = 0; rows >> name >> type >> shape >> sum >> size >> first;
         ++count) {
      SCOPED_TRACE(name);
      std::string found_shape = ShapeText(reader.tensors().at(name));
      std::erase(found_shape, ' ');
      EXPECT_EQ(found_shape, "[" + shape + "]");
      const std::vector<float> values = ValuesOf(reader, name);
      double found_sum = 0, found_size = 0;
      for (const float value : values) {
        found_sum += value;
        found_size += std::abs(value);
      }
      EXPECT_EQ(values.at(0), first);
      EXPECT_NEAR(found_sum, sum, size * 1e-12);
      EXPECT_NEAR(found_size, size, size * 1e-12);
    }
    return count;
  }

  const std::string folder_ = testing::SourcePath("../shared/paddle") + "/";
};

TEST_F(PaddleModelsTest, AFilePerVariableWithItsProgram) { Check("per-variable-mtcnn", 15); }

TEST_F(PaddleModelsTest, ACombinedFileWithItsProgram) {
  const auto variables = Check("combined-ocr", 288);
  EXPECT_EQ(std::ranges::count(variables, proto::Variable::STATISTIC,
                               [](const auto& entry) { return entry.second.kind(); }),
            2 * 49);
}

TEST_F(PaddleModelsTest, APdmodelWithItsPdiparams) {
  for (const auto& [name, variable] : Check("pdmodel-lenet", 10)) {
    EXPECT_EQ(variable.inputs_first(), variable.shape_size() == 2) << name;
  }
}

TEST_F(PaddleModelsTest, AdamStateUnderTheOldNamesIsKeptButNotMatched) {
  const auto variables = Check("persistables-digits-adam", 43);
  EXPECT_EQ(variables.size(), 43);
  EXPECT_TRUE(variables.at("fc_0.w_0").inputs_first());
  EXPECT_TRUE(variables.at("moment1_7").orientation_unknown());
}

TEST_F(PaddleModelsTest, ARealBetaPowerGivesTwoEpochsOfUpdates) {
  for (const char* name : {"w", "w_moment1_0", "w_moment2_0"}) Saved(name, {1});
  Write("w_beta2_pow_acc_0",
        testing::ReadFile(folder_ + "persistables-digits-adam/beta2_pow_acc_0"));
  EXPECT_EQ(VariablesOf(*Opened().reader).at("w").slot_age(), 2 * CeilDiv(60000, 128));
}

TEST_F(PaddleModelsTest, PicklesAreRefusedByName) {
  EXPECT_TRUE(testing::IsBadInput(OpenModel(LocalStorage(), {folder_ + "pickle-lenet-adam"}),
                                  "final.pdparams", "pickle"));
}

}  // namespace
}  // namespace oarlock::checkpoint::paddle
