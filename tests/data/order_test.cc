#include "data/order.h"

#include <filesystem>
#include <fstream>
#include <map>
#include <numeric>
#include <random>

#include "data/batching.h"
#include "tests/data/fixture.h"

namespace oarlock::data {
namespace {

using Rows = std::vector<int64_t>;

Rows Ascending(int64_t count) {
  Rows rows(count);
  std::iota(rows.begin(), rows.end(), 0);
  return rows;
}

Rows Epoch(Order order, int64_t epoch, int64_t count) {
  Rows rows(count);
  order.Fill(epoch, 0, rows);
  return rows;
}

TEST(Order, HasEachRowOnceWhateverTheSizesAndTheOrderOfAsking) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    const int64_t count = 1 + random() % 700;
    const Order::Sizes sizes{int64_t{1} << random() % 6, 1 + static_cast<int64_t>(random() % 20)};
    Order order(count, sizes, true, round);
    Rows rows = Epoch(order, 3, count);
    for (int i = 0; i < 20; ++i) {
      const int64_t position = random() % count;
      int64_t row = 0;
      order.Fill(3, position, {&row, 1});
      ASSERT_EQ(row, rows[position]);
      ASSERT_TRUE(std::ranges::any_of(order.RowsOf(order.WindowAt(3, position)), [&](RowSpan span) {
        return span.begin <= row && row < span.end;
      }));
    }
    std::ranges::sort(rows);
    ASSERT_EQ(rows, Ascending(count));
    ASSERT_EQ(Epoch(Order(count, sizes, false, round), 3, count), rows);
  }
}

// A resumed job goes on in the order that its checkpoint began.
TEST(Order, NeverChanges) {
  EXPECT_THAT(Epoch(Order(11, {2, 2}, true, 7), 1, 11),
              ElementsAre(7, 8, 6, 5, 2, 1, 10, 9, 0, 4, 3));
  EXPECT_EQ(Order::SizesFor(785).block_rows, 64);
  EXPECT_EQ(Order::SizesFor(785).most_window_blocks, 5343);
}

TEST(Order, MakesEveryOrderOfAFewRowsEquallyLikely) {
  std::map<Rows, int> counts;
  for (int instance = 0; instance < 12000; ++instance) {
    Rows rows = Ascending(4);
    Permutation(4, 1, instance).Apply(rows);
    ++counts[rows];
  }
  EXPECT_EQ(counts.size(), 24);
  for (const auto& [rows, count] : counts) EXPECT_NEAR(count, 500, 100);
}

TEST(Order, MixesCifarFullyEvenIfItIsSortedByLabel) {
  const Order order(50000, Order::SizesFor(3073), true, 1);
  EXPECT_EQ(order.windows_per_epoch(), 1);
  const Rows rows = Epoch(order, 0, 50000);
  EXPECT_NE(rows, Epoch(order, 1, 50000));
  // Chi-squared of the labels in 500 batches, with 4,491 degrees of freedom and a deviation of 95.
  double statistic = 0;
  for (int batch = 0; batch < 500; ++batch) {
    std::array<int, 10> counts{};
    for (int i = 0; i < 100; ++i) ++counts[rows[batch * 100 + i] / 5000];
    for (const int count : counts) statistic += (count - 10) * (count - 10) / 10.0;
  }
  EXPECT_NEAR(statistic, 4491, 400);
}

TEST(Subset, SplitsTheRowsInTwoInOrder) {
  for (int64_t total = 2; total < 40; ++total) {
    for (int64_t held_out = 1; held_out < total; ++held_out) {
      Rows rows;
      for (const Subset::Side side : {Subset::Side::kHeldOut, Subset::Side::kKept}) {
        const Subset subset(total, held_out, side, total);
        for (int64_t i = 0; i < subset.size(); ++i) rows.push_back(subset.Row(i));
        ASSERT_TRUE(std::is_sorted(rows.end() - subset.size(), rows.end()));
      }
      std::ranges::sort(rows);
      ASSERT_EQ(rows, Ascending(total));
    }
  }
}

class EpochTest : public DataTest {
 protected:
  // Files of these many rows, each of which holds its number.
  std::string Numbered(const std::vector<int>& sizes) {
    for (int file = 0, row = 0; file < sizes.size(); ++file) {
      std::string text;
      for (int i = 0; i < sizes[file]; ++i) text += fmt::format("{}\n", row++);
      folder_.Write(fmt::format("part-{:04}", file), text);
    }
    return "format: csv, train: part-*, inputs: {x: {columns: 0}}";
  }
};

TEST_F(EpochTest, UnevenFilesGiveEachExampleOnceHoweverBatchesAreCut) {
  const auto dataset = Unwrap(Train(Numbered({10, 7, 1, 0})));
  const Batching batching{dataset->rows(), 4, 3};
  for (int64_t epoch = 0; epoch < 3; ++epoch) {
    Floats seen;
    for (int i = 0; i < 3 * batching.steps_per_epoch(); ++i) {
      const Range part = batching.Part(epoch * batching.steps_per_epoch() + i / 3, i % 3);
      std::ranges::copy(ReadField(*dataset, 0, part), std::back_inserter(seen));
    }
    EXPECT_EQ(seen, ReadField(*dataset, 0, epoch));
    EXPECT_NE(seen, Counting(18));
    EXPECT_EQ(Sorted(seen), Counting(18));
  }
}

TEST_F(EpochTest, ThousandsOfFilesGiveTheOrderOfOne) {
  const Floats whole = ReadField(Train(Numbered({4000})), 0);
  EXPECT_EQ(ReadField(Train(Numbered(std::vector(2000, 2))), 0), whole);
}

TEST_F(EpochTest, AHoldoutIsFixedByTheSeedAndNeverTrainedOn) {
  const proto::Data data = Section(Numbered({60, 40}) + ", holdout: 0.1");
  const Floats held_out = ReadField(OpenEvaluation(data, 1), 0);
  EXPECT_EQ(held_out.size(), 10);
  EXPECT_NE(ReadField(OpenEvaluation(data, 2), 0), held_out);
  for (int64_t epoch = 0; epoch < 2; ++epoch) {
    Floats all = ReadField(*Unwrap(OpenTraining(data, 1)), 0, epoch);
    all.insert(all.end(), held_out.begin(), held_out.end());
    EXPECT_EQ(Sorted(all), Counting(100));
  }
  EXPECT_TRUE(IsBadInput(Train(Numbered({2, 2}) + ", holdout: 0.1"), "none for evaluation"));
}

using SlowEpochTest = DataTest;

TEST_F(SlowEpochTest, DataLargerThanAWindowComesOnceAnEpochInBoundedMemory) {
  constexpr int64_t kRows = 300001;
  const std::string images = folder_.Write("x.npy", Npy("|u1", "(300001, 4000)", ""));
  std::filesystem::resize_file(images, std::filesystem::file_size(images) + kRows * 4000);
  folder_.Write("y.npy", Npy("<f4", "(300001,)", Elements<float>(Counting(kRows))));
  const auto dataset = Unwrap(Train("format: npy, train: {files: x.npy, labels: y.npy}"));
  for (int64_t epoch = 0; epoch < 2; ++epoch) {
    Floats seen;
    for (int64_t begin = 0; begin < kRows; begin += 1000) {
      std::ranges::copy(
          ReadField(*dataset, 1, {epoch, begin, std::min<int64_t>(1000, kRows - begin)}),
          std::back_inserter(seen));
    }
    EXPECT_EQ(Sorted(seen), Counting(kRows));
    int64_t pages = 0;
    int64_t resident_pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> resident_pages;
    EXPECT_LT(resident_pages * getpagesize(), kRows * 4000 * 3 / 4);
  }
}

}  // namespace
}  // namespace oarlock::data
