#include <cmath>
#include <filesystem>
#include <fstream>
#include <random>

#include "base/random.h"
#include "tests/data/fixture.h"

namespace oarlock::data {
namespace {

uint64_t Id(std::string_view space, std::string_view text) {
  return StreamKey(StreamKey(0, space), text);
}

class IdsTest : public DataTest {
 protected:
  proto::Data Job(const std::string& inputs, const std::string& keys = "shuffle: false") {
    return Section("format: csv, train: a.csv, " + keys + ", inputs: {" + inputs + "}");
  }
  Opened Open(const std::string& text, const std::string& inputs,
              const std::string& keys = "shuffle: false") {
    folder_.Write("a.csv", text);
    return OpenTraining(Job(inputs, keys), 1);
  }
};

TEST_F(IdsTest, HashesMatchTheDocumentedVectors) {
  const auto dataset = Unwrap(Open("C1,City,Age,any\n68fd1e64,São Paulo,30,a\n", R"(
      x: {type: id, columns: [C1, city, 3], cross: [[C1, city]]},
      y: {type: id, columns: age, boundaries: [18, 30, 65]})"));
  EXPECT_EQ(
      ReadLists(*dataset, 0),
      (Lists{
          {0xa19cb4f907f8ecd6}, {0xde0ad688bf2381f0}, {0x37010f860d4447f1}, {0x82c4784d84cb588e}}));
  EXPECT_EQ(ReadLists(*dataset, 1), Lists{{0xc8c5dad1743ed587}});
  EXPECT_TRUE(dataset->fields()[0].is_ids);
  EXPECT_FALSE(dataset->fields()[0].is_list);
  EXPECT_TRUE(IsBadInput(dataset->RequireBinary("x"), "holds ids"));
}

TEST_F(IdsTest, ColumnsShareIdsOnlyInANamespaceAndEmptyCellsHaveNone) {
  const auto dataset = Unwrap(Open("a,b\n 5'11\" ,\"5'11\"\"\"\nNA,x\n",
                                   "own: {type: id, columns: [a, b]}, "
                                   "both: {type: id, columns: [a, b], namespace: N}",
                                   "shuffle: false, na_values: NA"));
  EXPECT_EQ(ReadLists(*dataset, 0),
            (Lists{{Id("a", "5'11\"")}, {Id("b", "5'11\"")}, {}, {Id("b", "x")}}));
  EXPECT_EQ(ReadLists(*dataset, 1),
            (Lists{{Id("N", "5'11\"")}, {Id("N", "5'11\"")}, {}, {Id("N", "x")}}));
}

TEST_F(IdsTest, AnyOfManySlotsMayBeEmpty) {
  std::mt19937 random(1);
  for (const int slots : {31, 32, 33, 64, 70}) {
    std::string text;
    Lists expected;
    for (int row = 0; row < 300; ++row, text += "1\n") {
      for (int slot = 0; slot < slots; ++slot, text += ',') {
        expected.emplace_back(random() % 2, random());
        for (const uint64_t id : expected.back()) text += std::to_string(id);
      }
    }
    EXPECT_EQ(
        ReadLists(Open(text, fmt::format("x: {{type: raw_id, columns: 0..{}}}", slots - 1)), 0),
        expected);
  }
}

TEST_F(IdsTest, RawIdsKeepAllTheirBits) {
  const std::string input = "x: {type: raw_id, columns: a}";
  EXPECT_EQ(ReadLists(Open("a\n0\n-1\n-2\n9007199254740993\n-9223372036854775808\n"
                           "+9223372036854775807\n18446744073709551613\n",
                           input),
                      0),
            (Lists{{0},
                   {UINT64_MAX},
                   {UINT64_MAX - 1},
                   {(1ULL << 53) + 1},
                   {1ULL << 63},
                   {INT64_MAX},
                   {UINT64_MAX - 2}}));
  for (const char* bad :
       {"18446744073709551616", "-9223372036854775809", "7.0", "1e3", "0x1", "-", "+-1"}) {
    EXPECT_TRUE(
        IsBadInput(Open(fmt::format("a\n1\n{}\n", bad), input), "a.csv:3:1:", "whole number", bad));
  }
}

TEST_F(IdsTest, ListsHaveTheirOwnLengthsAndWeights) {
  const std::string inputs =
      "x: {type: id, columns: [a, b], split: '|'}, "
      "y: {type: raw_id, columns: c, split: ' ', weights: ':'}";
  const auto dataset = Unwrap(Open("a,b,c\np| q ||p|,,7:0.5  -1:2\n,r,\n", inputs));
  EXPECT_EQ(ReadLists(*dataset, 0),
            (Lists{{Id("a", "p"), Id("a", "q"), Id("a", "p")}, {}, {}, {Id("b", "r")}}));
  EXPECT_EQ(ReadLists(*dataset, 1), (Lists{{7, UINT64_MAX}, {}}));
  EXPECT_THAT(ReadIds(*dataset, 1, {0, 0, 2}).values, ElementsAre(0.5, 2));
  EXPECT_THAT(ReadIds(*dataset, 1, {0, 0, 0}).offsets, ElementsAre(0));
  EXPECT_TRUE(dataset->fields()[0].is_list);
  EXPECT_TRUE(IsBadInput(Open("a,b,c\n,,7\n", inputs), "a.csv:2:3:", "such as '7:0.5'"));
  EXPECT_TRUE(IsBadInput(Open("a,b,c\n,,7:\n", inputs), "a.csv:2:3:", "finite number"));
}

TEST_F(IdsTest, OneLongListPadsNoOtherAndALongerOneIsRefused) {
  std::string text = "a\n";
  for (int row = 0; row < 1000; ++row) text += "1\n";
  for (int i = 0; i < 1 << 20; ++i) text += "2|";
  const std::string input = "x: {type: raw_id, columns: a, split: '|'}";
  EXPECT_EQ(ReadLists(Open(text, input), 0).back().size(), 1 << 20);
  EXPECT_LT(std::filesystem::file_size(CacheEntries().at(0)), 9 << 20);
  EXPECT_TRUE(IsBadInput(Open(text + "3", input), "a.csv:1002:1:", "1048576 ids"));
}

TEST_F(IdsTest, ShuffledListsStayWithTheirRowsAcrossFilesAndDamage) {
  constexpr int kRows = 30000;
  std::string head;
  std::string tail;
  for (int row = 0; row < kRows; ++row) {
    std::string& text = row < 512 ? head : tail;
    for (int i = 0; i < row % 7; ++i) text += fmt::format("{}|", row + i);
    text += fmt::format(",{}\n", row);
  }
  const std::string inputs = "x: {type: raw_id, columns: 0, split: '|'}, label: {columns: 1}";
  const Floats order = ReadField(Open(head + tail, inputs, "shuffle: true"), 1);
  EXPECT_EQ(Sorted(order), Counting(kRows));
  std::fstream(CacheEntries().at(0)).seekp(300000) << "damage";
  folder_.Write("part-0", head);
  folder_.Write("part-1", Gzip(tail));
  for (const char* files : {"a.csv", "part-*"}) {
    const Lists lists =
        ReadLists(Train(fmt::format("format: csv, train: {}, inputs: {{{}}}", files, inputs)), 0);
    for (int i = 0; i < kRows; ++i) {
      const auto row = static_cast<uint64_t>(order[i]);
      ASSERT_EQ(lists[i].size(), row % 7);
      for (size_t entry = 0; entry < row % 7; ++entry) ASSERT_EQ(lists[i][entry], row + entry);
    }
  }
}

TEST_F(IdsTest, BucketsFollowLog1pAndMayBeCrossed) {
  const std::string input =
      "x: {type: id, columns: a, transform: log1p, boundaries: [0.5, 2], cross: [[a, b]]}";
  const Lists ids = ReadLists(Open("a,b\n-5,u\n1,u\n6,u\n7,u\n,u\n1,\n", input), 0);
  const Lists buckets = {ids[0], ids[2], ids[4], ids[6], ids[8]};
  EXPECT_EQ(buckets, (Lists{{Id("a", "0")}, {Id("a", "1")}, {Id("a", "1")}, {Id("a", "2")}, {}}));
  EXPECT_EQ(ids[3], ids[5]);
  EXPECT_NE(ids[3], ids[7]);
  EXPECT_TRUE(ids[9].empty() && ids[11].empty());
  EXPECT_TRUE(IsBadInput(Open("a,b\nold,u\n", input), "a.csv:2:1:", "finite number"));
}

TEST_F(IdsTest, TextLabelsAreListed) {
  const std::string binary =
      "x: {columns: a}, label: {columns: y, positive: [hit, hit.], negative: miss}";
  EXPECT_THAT(ReadField(Open("a,y\n0,hit\n0, miss\n0,hit.\n", binary), 1), ElementsAre(1, 0, 1));
  EXPECT_TRUE(
      IsBadInput(Open("a,y\n0,hit\n0,Miss\n", binary), "a.csv:3:2:", "'Miss'", "mean 'miss'"));
  EXPECT_TRUE(IsBadInput(Open("a,y\n0,1\n", binary), "a.csv:2:2:", "not in 'positive'"));
  EXPECT_TRUE(IsBadInput(Open("a,y\n0,\n", binary), "a.csv:2:2:", "is empty"));
  EXPECT_THAT(ReadField(Open("a,y\n0,dog\n0,cat\n",
                             "x: {columns: a}, label: {columns: y, classes: [cat, dog]}"),
                        1),
              ElementsAre(1, 0));
}

TEST_F(IdsTest, TheQuickLogarithmIsTheCLibrarys) {
  std::string text;
  Floats expected;
  for (int halves = -4; halves < 80000; ++halves) {
    const double value = halves / 2.0;
    text += fmt::format("{}\n", value);
    expected.push_back(static_cast<float>(std::log1p(std::max(value, 0.0))));
  }
  EXPECT_EQ(ReadField(Open(text, "x: {columns: 0, transform: log1p}"), 0), expected);
}

TEST_F(IdsTest, StandardizeReportsTheTrainingRowsMomentsAndChangesNoValue) {
  folder_.Write("part-0", "1000001,5\n1000002,5\n");
  folder_.Write("part-1", "1000003,5\n1000004,5\n1000010,5\n");
  const std::string keys =
      "format: csv, train: part-*, inputs: {x: {columns: 0..1, transform: standardize}}";
  const auto all = Unwrap(Train(keys));
  EXPECT_THAT(all->fields()[0].mean, ElementsAre(1000004, 5));
  EXPECT_THAT(all->fields()[0].variance, ElementsAre(10, 0));
  EXPECT_EQ(Sorted(ReadField(*all, 0)).back(), 1000010);

  const proto::Data data = Section(keys + ", holdout: 0.2");
  const auto held_out = Unwrap(OpenEvaluation(data, 1));
  EXPECT_TRUE(held_out->fields()[0].standardize);
  EXPECT_TRUE(held_out->fields()[0].mean.empty());
  EXPECT_EQ(Unwrap(OpenTraining(data, 1))->fields()[0].mean[0],
            (5000020 - ReadField(*held_out, 0)[0]) / 4);
}

TEST_F(IdsTest, SyntheticIdsFollowZipfsLawInEachSlotsOwnRange) {
  constexpr int kRows = 50000;
  constexpr int kClasses = 50;
  const auto dataset = Unwrap(
      Train("format: synthetic, examples: 50000, "
            "inputs: {ids: {type: id, shape: [3], classes: 50, zipf: 1.05}, label: {rate: 0.25}}"));
  EXPECT_OK(dataset->RequireBinary("label"));
  EXPECT_NEAR(std::ranges::count(ReadField(*dataset, 1), 1), kRows / 4.0, 400);
  std::vector<Floats> counts(3, Floats(kClasses));
  const IdBatch batch = ReadIds(*dataset, 0, {0, 0, kRows});
  for (size_t i = 0; i < batch.ids.size(); ++i) ++counts[i % 3].at(batch.ids[i] - i % 3 * kClasses);
  double total = 0;
  for (int rank = 1; rank <= kClasses; ++rank) total += std::pow(rank, -1.05);
  for (const Floats& slot : counts) {
    for (int rank = 1; rank <= kClasses; ++rank) {
      const double expected = kRows * std::pow(rank, -1.05) / total;
      EXPECT_NEAR(Sorted(slot)[kClasses - rank], expected, 4 * std::sqrt(expected)) << rank;
    }
  }
}

}  // namespace
}  // namespace oarlock::data
