// What the text of a cell means. Cells come without their spaces and quoting.
#pragma once

#include <array>
#include <bit>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "data/recipe.h"

namespace oarlock::data {

// For a message: in quotes, cut short and with control characters escaped.
std::string Quote(std::string_view text);

// For one input. The recipe outlives it. Safe from several threads.
class CellReader {
 public:
  CellReader(const proto::Data& data, const proto::Input& input);

  bool IsMissing(std::string_view cell) const {
    return cell.empty() || (!na_values_.empty() && IsNa(cell));
  }

  // NaN unless the text is a number, `true` or `false`. No transform applies.
  float Parse(std::string_view text) const {
    // Most are short counts, whose lengths no branch could predict.
    if (const size_t size = text.size(); size >= 1 && size <= 3) {
      static constexpr std::array<uint32_t, 4> kFirstWeight = {0, 0, 10, 100};
      static constexpr std::array<uint32_t, 4> kMiddleWeight = {0, 0, 0, 10};
      const auto digit = [&](size_t i) { return static_cast<uint32_t>(text[i] - '0'); };
      if (std::max({digit(0), digit(size / 2), digit(size - 1)}) <= 9) {
        return static_cast<float>(digit(0) * kFirstWeight[size] +
                                  digit(size / 2) * kMiddleWeight[size] + digit(size - 1));
      }
    }
    const bool negative = text.starts_with('-');
    const std::string_view digits = text.substr(negative ? 1 : 0);
    if (digits.empty() || digits.size() > kMostExactDigits) return ParseAny(text);
    int32_t value = 0;
    for (const char letter : digits) {
      if (letter < '0' || letter > '9') return ParseAny(text);
      value = value * 10 + (letter - '0');
    }
    return negative ? -static_cast<float>(value) : static_cast<float>(value);
  }

  // The number or the label, transformed. It is not finite if the cell is at fault.
  float Number(std::string_view cell) const {
    if (!labels_.empty()) return Label(cell);
    if (IsMissing(cell)) return missing_;
    return Transformed(Parse(cell));
  }

  // The input's ids are hashes of the text itself, so any text will do.
  bool hashes_text() const { return hashes_text_; }
  // For ids that are not. None if the cell is at fault.
  static std::optional<uint64_t> RawId(std::string_view cell);
  // Negative if the cell is at fault.
  int64_t Bucket(std::string_view cell) const {
    const float value = Transformed(Parse(cell));
    if (!std::isfinite(value)) return -1;
    // A binary search with no branch to mispredict.
    size_t first = 0;
    for (size_t count = boundaries_.size(); count > 1; count -= count / 2) {
      first += static_cast<size_t>(boundaries_[first + count / 2] <= value) * (count / 2);
    }
    return static_cast<int64_t>(first) + static_cast<int64_t>(boundaries_[first] <= value);
  }

  // Whether this input can take the cell, which is not missing.
  bool Takes(std::string_view cell) const;
  // What is wrong with a cell that it cannot take, to follow the name of its column.
  std::string Complaint(std::string_view cell) const;
  std::string NumberComplaint(std::string_view text) const;

 private:
  // Whole numbers of no more digits are exact in float32.
  static constexpr size_t kMostExactDigits = 7;
  static constexpr int32_t kTabledLogarithms = 1 << 14;

  static const float* Logarithms();

  float Transformed(float value) const {
    if (logarithms_ == nullptr) return value;
    if (std::abs(value) < kTabledLogarithms) {
      // By its bits, so that -0 is left to Log1p, which keeps its sign.
      const auto whole = static_cast<int32_t>(value);
      if (std::bit_cast<uint32_t>(static_cast<float>(whole)) == std::bit_cast<uint32_t>(value)) {
        return logarithms_[std::max(whole, 0)];
      }
    }
    return std::isfinite(value) ? Log1p(value) : value;
  }

  bool IsNa(std::string_view cell) const;
  float ParseAny(std::string_view text) const;
  float Label(std::string_view cell) const;

  const proto::Input* input_;
  std::vector<std::string_view> na_values_;
  char decimal_;
  // Null unless the input takes log1p.
  const float* logarithms_;
  float missing_;
  bool hashes_text_;
  std::vector<float> boundaries_;
  std::unordered_map<std::string_view, float> labels_;
};

}  // namespace oarlock::data
