#pragma once

#include <cstddef>
#include <cstring>
#include <span>
#include <vector>

namespace oarlock::data {

// Parsed rows on their way to the cache, laid out as data/table.h tells.
class RowBuffer {
 public:
  void Clear() {
    size_ = 0;
    starts_.clear();
  }

  // The caller fills all `bytes` of it.
  void StartRow(size_t bytes) {
    starts_.push_back(size_);
    Grow(bytes);
  }

  // Of the last row. Valid until it grows.
  std::byte* row() { return &bytes_[starts_.back()]; }
  size_t row_size() const { return size_ - starts_.back(); }

  // Lengthens the last row.
  template <typename T>
  void Append(T value) {
    Grow(sizeof(T));
    std::memcpy(&bytes_[size_ - sizeof(T)], &value, sizeof(T));
  }

  std::span<const std::byte> bytes() const { return {bytes_.data(), size_}; }
  const std::vector<size_t>& starts() const { return starts_; }

 private:
  void Grow(size_t bytes) {
    size_ += bytes;
    if (size_ > bytes_.size()) bytes_.resize(size_ + size_ / 2);
  }

  // Longer than `size_`, so that no byte is cleared twice.
  std::vector<std::byte> bytes_;
  size_t size_ = 0;
  std::vector<size_t> starts_;
};

}  // namespace oarlock::data
