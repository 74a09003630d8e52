#include "data/cell_reader.h"

#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <fast_float/fast_float.h>

#include <array>
#include <charconv>

#include "base/suggest.h"

namespace oarlock::data {
namespace {

std::string_view WithoutPlus(std::string_view text) {
  return text.size() > 1 && text[0] == '+' && text[1] != '-' ? text.substr(1) : text;
}

template <typename Integer>
std::optional<uint64_t> ParseWhole(std::string_view text) {
  Integer value = 0;
  const char* begin = text.data();
  const char* end = begin + text.size();
  const auto [stop, error] = std::from_chars(begin, end, value);
  if (stop != end || error != std::errc()) return {};
  return static_cast<uint64_t>(value);
}

}  // namespace

std::string Quote(std::string_view text) {
  return fmt::format("'{}'", absl::Utf8SafeCHexEscape(std::string(text.substr(0, 60))));
}

CellReader::CellReader(const proto::Data& data, const proto::Input& input)
    : input_(&input),
      na_values_(data.na_values().begin(), data.na_values().end()),
      decimal_(data.decimal() == "," ? ',' : '.'),
      logarithms_(Has(input, proto::Input::LOG1P) ? Logarithms() : nullptr),
      missing_(Transformed(
          input.has_missing() || !IsLabel(input) ? static_cast<float>(input.missing()) : NAN)),
      hashes_text_(input.type() == proto::Input::ID && input.boundaries().empty()),
      boundaries_(input.boundaries().begin(), input.boundaries().end()) {
  for (const std::string& text : input.class_names()) labels_.emplace(text, labels_.size());
  for (const std::string& text : input.positive()) labels_.emplace(text, 1);
  for (const std::string& text : input.negative()) labels_.emplace(text, 0);
}

// Most cells that take log1p are small counts.
const float* CellReader::Logarithms() {
  static const auto kTable = [] {
    std::array<float, kTabledLogarithms> table{};
    for (int32_t i = 0; i < kTabledLogarithms; ++i) table[i] = Log1p(static_cast<float>(i));
    return table;
  }();
  return kTable.data();
}

bool CellReader::IsNa(std::string_view cell) const {
  return std::ranges::find(na_values_, cell) != na_values_.end();
}

float CellReader::ParseAny(std::string_view text) const {
  text = WithoutPlus(text);
  const char* begin = text.data();
  const char* end = begin + text.size();
  const fast_float::parse_options options(fast_float::chars_format::general, decimal_);
  float value = NAN;
  if (fast_float::from_chars_advanced(begin, end, value, options).ptr == end) return value;
  const absl::string_view word(text.data(), text.size());
  if (absl::EqualsIgnoreCase(word, "true")) return 1;
  return absl::EqualsIgnoreCase(word, "false") ? 0 : NAN;
}

float CellReader::Label(std::string_view cell) const {
  if (const auto found = labels_.find(cell); found != labels_.end()) return found->second;
  return IsMissing(cell) ? missing_ : NAN;
}

std::optional<uint64_t> CellReader::RawId(std::string_view cell) {
  return cell.starts_with('-') ? ParseWhole<int64_t>(cell)
                               : ParseWhole<uint64_t>(WithoutPlus(cell));
}

bool CellReader::Takes(std::string_view cell) const {
  if (!IsIds(*input_)) return std::isfinite(Number(cell));
  if (!boundaries_.empty()) return Bucket(cell) >= 0;
  return hashes_text_ || RawId(cell).has_value();
}

std::string CellReader::Complaint(std::string_view cell) const {
  if (IsMissing(cell)) {
    return "is a label, and is empty; fill it in or give the input a 'missing' value";
  }
  if (input_->type() == proto::Input::RAW_ID) {
    return fmt::format(
        "needs a whole number from -2^63 to 2^64 - 1, not {}; 'type: id' takes any text",
        Quote(cell));
  }
  if (labels_.empty()) return NumberComplaint(cell);
  std::vector<std::string> listed;
  for (const Texts* texts : {&input_->class_names(), &input_->positive(), &input_->negative()}) {
    listed.insert(listed.end(), texts->begin(), texts->end());
  }
  return fmt::format("has the label {}, which is not in {}{}", Quote(cell),
                     input_->class_names().empty() ? "'positive' or 'negative'" : "'classes'",
                     Suggestion(cell.substr(0, 60), listed));
}

std::string CellReader::NumberComplaint(std::string_view text) const {
  const bool has_digits = text.find_first_of("0123456789") != std::string_view::npos;
  const char* advice = "list it in 'na_values' if it means a missing value, or use 'type: id'";
  if (has_digits && text.find(',') != std::string_view::npos) {
    advice = "set 'decimal: \",\"' if that is a decimal comma; digits cannot be grouped";
  } else if (IsLabel(*input_)) {
    advice = "list text labels in 'positive' and 'negative', or in 'classes'";
  } else if (has_digits) {
    advice = "write it as -1234.5 or 1.2e3, within the range of float32";
  }
  return fmt::format("needs a finite number, not {}; {}", Quote(text), advice);
}

}  // namespace oarlock::data
