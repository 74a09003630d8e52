#include "data/order.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/random.h"
#include "base/shape.h"
#include "base/status.h"

namespace oarlock::data {
namespace {

using Wide = unsigned __int128;

// Its high bits depend on every bit of both arguments.
uint32_t Mix(uint32_t value, uint32_t key) {
  const uint32_t product = (value ^ key) * 0x9E3779B1U;
  return (product ^ (product >> 15)) * 0x85EBCA6BU;
}

// In [0, bound).
int64_t RandomBelow(int64_t bound, uint64_t key, uint64_t position) {
  const RandomWords words = Random(key, 0, position);
  return static_cast<int64_t>(Wide{uint64_t{words[0]} << 32 | words[1]} * bound >> 64);
}

int64_t MultiplyDivide(int64_t a, int64_t b, int64_t divisor) {
  return static_cast<int64_t>(static_cast<Wide>(a) * b / divisor);
}

}  // namespace

Permutation::Permutation(int64_t size, uint64_t key, uint64_t instance)
    : size_(size),
      // Halves of under three bits would mix poorly.
      low_bits_(std::max<int>(3, std::bit_width(static_cast<uint64_t>(size)) / 2)),
      high_size_(std::max<int64_t>(8, CeilDiv(size, int64_t{1} << low_bits_))) {
  for (int i = 0; i < kRounds; ++i) keys_[i] = Random(key, instance, i / 4)[i % 4];
}

void Permutation::Scramble(std::span<int64_t> values) const {
  const int low_bits = low_bits_;
  const uint32_t high_size = high_size_;
  const auto keys = keys_;
  for (int64_t& value : values) {
    uint32_t low = value & ((1U << low_bits) - 1);
    uint32_t high = static_cast<uint64_t>(value) >> low_bits;
    for (int round = 0; round < kRounds; round += 2) {
      high += uint64_t{Mix(low, keys[round])} * high_size >> 32;
      high -= high >= high_size ? high_size : 0;
      low ^= Mix(high, keys[round + 1]) >> (32 - low_bits);
    }
    value = int64_t{high} << low_bits | low;
  }
}

void Permutation::Apply(std::span<int64_t> values) const {
  Scramble(values);
  for (int64_t& value : values) {
    while (value >= size_) Scramble({&value, 1});
  }
}

Order::Sizes Order::SizesFor(int64_t row_elements, bool has_ids) {
  constexpr int64_t kBlockElements = int64_t{1} << 16;
  // Rows of ids are short, so a small window still mixes very many.
  const int64_t window_elements = int64_t{1} << (has_ids ? 23 : 28);
  const int64_t rows = std::bit_floor(std::max<uint64_t>(1, kBlockElements / row_elements));
  return {rows, std::max<int64_t>(1, window_elements / (rows * row_elements))};
}

Order::Order(int64_t rows, Sizes sizes, bool shuffle, uint64_t seed)
    : rows_(rows),
      block_rows_(sizes.block_rows),
      blocks_(rows / block_rows_),
      windows_(std::max<int64_t>(1, CeilDiv(blocks_, sizes.most_window_blocks))),
      window_blocks_(std::max<int64_t>(1, CeilDiv(blocks_, windows_))),
      shuffle_(shuffle),
      seed_(seed) {}

int64_t Order::WindowAt(int64_t epoch, int64_t position) const {
  return epoch * windows_ + std::min(position / (window_blocks_ * block_rows_), windows_ - 1);
}

Order::Window Order::Deal(int64_t number) const {
  const int64_t epoch = number / windows_;
  const int64_t first = number % windows_ * window_blocks_;
  const bool last = number % windows_ == windows_ - 1;
  const int64_t end = last ? blocks_ : first + window_blocks_;
  Window window{number, {first * block_rows_, last ? rows_ : end * block_rows_}};
  window.starts.resize(end - first);
  std::iota(window.starts.begin(), window.starts.end(), first);
  if (shuffle_) Permutation(blocks_, StreamKey(seed_, "data/blocks"), epoch).Apply(window.starts);
  if (last && blocks_ * block_rows_ < rows_) window.starts.push_back(blocks_);
  // Blocks start elsewhere in each epoch, so that no rows always come together, or always last.
  const int64_t offset = shuffle_ ? RandomBelow(rows_, StreamKey(seed_, "data/offset"), epoch) : 0;
  for (int64_t& start : window.starts) start = (start * block_rows_ + offset) % rows_;
  return window;
}

void Order::Fill(int64_t epoch, int64_t begin, std::span<int64_t> rows) {
  OARLOCK_CHECK(epoch >= 0 && begin >= 0 && begin + std::ssize(rows) <= rows_);
  const int block_bits = std::countr_zero(static_cast<uint64_t>(block_rows_));
  while (!rows.empty()) {
    if (const int64_t number = WindowAt(epoch, begin); number != current_.number) {
      current_ = Deal(number);
    }
    const auto [first, end] = current_.positions;
    const std::span<int64_t> part = rows.first(std::min<int64_t>(rows.size(), end - begin));
    std::iota(part.begin(), part.end(), begin - first);
    if (shuffle_)
      Permutation(end - first, StreamKey(seed_, "data/rows"), current_.number).Apply(part);
    for (int64_t& row : part) {
      row = current_.starts[row >> block_bits] + (row & (block_rows_ - 1));
      row -= row >= rows_ ? rows_ : 0;
    }
    begin += std::ssize(part);
    rows = rows.subspan(part.size());
  }
}

std::vector<RowSpan> Order::RowsOf(int64_t window) const {
  const Window dealt = Deal(window);
  std::vector<RowSpan> spans;
  int64_t left = dealt.positions.end - dealt.positions.begin;
  for (const int64_t start : dealt.starts) {
    const int64_t end = start + std::min(block_rows_, left);
    left -= end - start;
    spans.push_back({start, std::min(end, rows_)});
    if (end > rows_) spans.push_back({0, end - rows_});
  }
  return spans;
}

Subset::Subset(int64_t total, int64_t held_out, Side side, uint64_t seed)
    : total_(total), held_out_(held_out), side_(side), key_(StreamKey(seed, "data/holdout")) {}

int64_t Subset::Find(int64_t index) const {
  // Run r starts at row floor(r * total / held_out), and r of the rows before it are held out.
  const int64_t run =
      side_ == Side::kHeldOut
          ? index
          : static_cast<int64_t>((static_cast<Wide>(index + 1) * held_out_ - 1) / size());
  const int64_t begin = MultiplyDivide(run, total_, held_out_);
  const int64_t chosen =
      begin + RandomBelow(MultiplyDivide(run + 1, total_, held_out_) - begin, key_, run);
  if (side_ == Side::kHeldOut) return chosen;
  return index + run + (index + run >= chosen ? 1 : 0);
}

}  // namespace oarlock::data
