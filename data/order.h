// The order of examples. All of it is arithmetic on row numbers: nothing is stored for each row,
// and no position depends on an earlier one.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace oarlock::data {

// Rows [begin, end).
struct RowSpan {
  int64_t begin;
  int64_t end;
};

// A random permutation of [0, size), as a Feistel network.
class Permutation {
 public:
  Permutation(int64_t size, uint64_t key, uint64_t instance);

  // Replaces each value by its image.
  void Apply(std::span<int64_t> values) const;

 private:
  static constexpr int kRounds = 8;

  // Permutes [0, high_size_ << low_bits_), which is a little more than [0, size_).
  void Scramble(std::span<int64_t> values) const;

  int64_t size_;
  int low_bits_;
  uint32_t high_size_;
  std::array<uint32_t, kRounds> keys_{};
};

// An epoch cuts the rows into blocks, deals the blocks into windows at random, and goes through the
// windows in turn, each in a random order of its rows. So only one window need be in memory.
class Order {
 public:
  struct Sizes {
    // A power of two.
    int64_t block_rows;
    int64_t most_window_blocks;
  };

  // For examples of this many numbers, or 32-bit words on average. Checkpoints depend on it.
  static Sizes SizesFor(int64_t row_elements, bool has_ids = false);

  Order(int64_t rows, Sizes sizes, bool shuffle, uint64_t seed);

  // The rows at the positions from `begin` on.
  void Fill(int64_t epoch, int64_t begin, std::span<int64_t> rows);

  // Windows are numbered through the epochs.
  int64_t windows_per_epoch() const { return windows_; }
  int64_t WindowAt(int64_t epoch, int64_t position) const;
  std::vector<RowSpan> RowsOf(int64_t window) const;

 private:
  struct Window {
    int64_t number = -1;
    RowSpan positions;
    // The first row of each block. A block may wrap round from the last row to row 0.
    std::vector<int64_t> starts;
  };

  Window Deal(int64_t number) const;

  int64_t rows_;
  int64_t block_rows_;
  // Whole ones. The rows left over join the last window.
  int64_t blocks_;
  int64_t windows_;
  int64_t window_blocks_;
  bool shuffle_;
  uint64_t seed_;
  Window current_;
};

// One side of a holdout. The rows are cut into as many equal runs as are held out, and each run
// gives a random one, so sorted data is sampled evenly.
class Subset {
 public:
  enum class Side { kKept, kHeldOut };

  // `held_out` is below `total`.
  Subset(int64_t total, int64_t held_out, Side side, uint64_t seed);

  int64_t size() const { return side_ == Side::kKept ? total_ - held_out_ : held_out_; }
  // Rises with `index`.
  int64_t Row(int64_t index) const { return held_out_ == 0 ? index : Find(index); }

 private:
  int64_t Find(int64_t index) const;

  int64_t total_;
  int64_t held_out_;
  Side side_;
  uint64_t key_;
};

}  // namespace oarlock::data
