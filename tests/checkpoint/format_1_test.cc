// Every version of Oarlock must pass this as it stands: never regenerate format-1/. There, each
// layout's folder is an output folder of job.yaml, and expected.json is what Python's safetensors
// read from them. The same goes for tables/, where WriteTableShard and Publish saved two tables.
#include <nlohmann/json.hpp>

#include "checkpoint/integrity.h"
#include "tests/checkpoint/state.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace oarlock::checkpoint {
namespace {

using testing::SourcePath;
using testing::Unwrap;

// The samples are too small to show it.
static_assert(kChunkBytes == 262'144, "format 1 has a checksum for each 256 KiB");

class Sample : public ::testing::TestWithParam<testing::Layout> {
 protected:
  const std::string samples_ = SourcePath("tests/checkpoint/format-1/");
  const std::string out_ =
      samples_ + (GetParam() == testing::kCombined ? "combined" : "per-variable");
  const std::unique_ptr<Reader> reader_ = Unwrap(Open(LocalStorage(), out_));
};
INSTANTIATE_TEST_SUITE_P(Format1, Sample, ::testing::ValuesIn(testing::kLayouts),
                         testing::kLayoutName);

TEST_P(Sample, HoldsEveryRecordedValue) {
  const auto expected = nlohmann::json::parse(testing::ReadFile(samples_ + "expected.json"));
  const testing::Values values = Unwrap(testing::Restore(LocalStorage(), out_));
  ASSERT_EQ(values.size(), 17);
  for (const auto& [name, shape] : reader_->tensors()) {
    EXPECT_EQ(shape, expected.at(name).at("shape").get<Shape>()) << name;
    EXPECT_EQ(values.at(name), expected.at(name).at("values").get<std::vector<float>>()) << name;
  }
}

TEST_P(Sample, HoldsWhatAResumeNeeds) {
  ASSERT_NE(reader_->manifest(), nullptr);
  const proto::Manifest& manifest = *reader_->manifest();
  EXPECT_EQ(manifest.step(), 5);
  EXPECT_EQ(manifest.examples(), 40);
  EXPECT_EQ(manifest.epoch(), 1);
  EXPECT_EQ(manifest.epoch_offset(), 16);
  EXPECT_EQ(manifest.data().rows(), 24);
  EXPECT_EQ(manifest.arithmetic().micro_batches(), 2);
  EXPECT_EQ(manifest.job().seed(), 1);
  EXPECT_EQ(manifest.job().train().batch_size(), 8);
  EXPECT_EQ(manifest.job().optimizer().lr(), 0.05);
  EXPECT_EQ(manifest.job().checkpoint().layout(), GetParam());
  ASSERT_EQ(manifest.variables_size(), 7);
  for (const proto::Variable& variable : manifest.variables()) {
    const bool statistic = variable.name().starts_with("bn.running_");
    EXPECT_EQ(variable.kind(), statistic ? proto::Variable::STATISTIC : proto::Variable::PARAMETER);
    EXPECT_EQ(variable.slots_size(), statistic ? 0 : 2);
  }
}

TEST_P(Sample, OfTablesGivesEachBucketItsRecordedRows) {
  const auto expected = nlohmann::json::parse(testing::ReadFile(samples_ + "tables/expected.json"));
  const auto reader =
      Unwrap(Open(LocalStorage(), samples_ + "tables/" + out_.substr(samples_.size())));
  ASSERT_EQ(reader->tensors().size(), 10);
  for (const auto& [name, shape] : reader->tensors()) {
    EXPECT_EQ(shape, expected.at(name).at("shape").get<Shape>()) << name;
  }
  std::map<std::string, nlohmann::json> read;
  const auto add = [&](const char* name, const auto& numbers) {
    for (const auto number : numbers) read[name].push_back(number);
  };
  const auto use = [&](const TableRows& rows) {
    add("t/ids", std::vector<int64_t>(rows.ids.begin(), rows.ids.end()));
    add("t/values", rows.values);
    add("t/m", rows.slots.at(0));
    add("t/r", rows.slots.at(1));
    add("t/steps", rows.steps);
    add("t/sighted_ids", std::vector<int64_t>(rows.sighted_ids.begin(), rows.sighted_ids.end()));
    add("t/sighted_counts", rows.sighted_counts);
    add("t/sighted_steps", rows.sighted_steps);
    return OkStatus();
  };
  proto::Origin origin;
  origin.set_tensor("t");
  origin.set_slots(true);
  for (int bucket = 0; bucket < kBuckets; ++bucket) {
    ASSERT_OK(ReadTable(*reader, origin, testing::FullTable("t", 3), {bucket, bucket + 1}, use));
  }
  ASSERT_EQ(read.size(), 8);
  for (const auto& [name, values] : read) EXPECT_EQ(values, expected.at(name).at("values")) << name;
}

}  // namespace
}  // namespace oarlock::checkpoint
