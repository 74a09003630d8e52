#include "data/recipe.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include <numeric>
#include <optional>
#include <set>
#include <unordered_map>

#include "base/suggest.h"

namespace oarlock::data {
namespace {

std::optional<int64_t> AsNumber(const std::string& text) {
  int64_t number = 0;
  if (!std::ranges::all_of(text, absl::ascii_isdigit) || !absl::SimpleAtoi(text, &number))
    return {};
  return number;
}

// The ends of "a..b"; or the text itself, twice.
std::pair<std::string, std::string> Ends(const std::string& text) {
  const size_t dots = text.find("..");
  if (dots == std::string::npos) return {text, text};
  return {std::string(absl::StripAsciiWhitespace(text.substr(0, dots))),
          std::string(absl::StripAsciiWhitespace(text.substr(dots + 2)))};
}

// "I13" as "I" and "13".
std::pair<std::string, std::string> SplitSuffix(const std::string& name) {
  const size_t digits = name.find_last_not_of("0123456789") + 1;
  return {name.substr(0, digits), name.substr(digits)};
}

class ColumnFinder {
 public:
  ColumnFinder(int64_t width, const std::vector<std::string>& names)
      : width_(width), names_(names) {
    for (int32_t i = 0; i < std::ssize(names); ++i) {
      for (auto [map, name] : {std::pair(&by_name_, names[i]),
                               std::pair(&by_lower_case_, absl::AsciiStrToLower(names[i]))}) {
        if (const auto [entry, added] = map->emplace(name, i); !added) entry->second = kTwice;
      }
    }
  }

  StatusOr<std::vector<int32_t>> Find(const proto::Input& input) const {
    std::vector<int32_t> columns;
    for (const std::string& text : input.columns()) {
      RETURN_IF_ERROR(WithContext(Add(text, columns), fmt::format("input '{}'", input.name())));
      RETURN_IF_ERROR(CheckedElements({std::ssize(columns)}).status());
    }
    if (input.columns().empty()) {
      columns.resize(width_);
      std::iota(columns.begin(), columns.end(), 0);
    }
    return columns;
  }

 private:
  static constexpr int32_t kTwice = -1;

  StatusOr<int32_t> FindOne(const std::string& text) const {
    const std::optional<int64_t> number = AsNumber(text);
    if (number && *number < width_) return *number;
    if (const auto found = by_name_.find(text); found != by_name_.end()) {
      if (found->second != kTwice) return found->second;
      return BadInput("two columns are named '{}'; give its number instead", text);
    }
    const auto similar = by_lower_case_.find(absl::AsciiStrToLower(text));
    if (similar != by_lower_case_.end() && similar->second != kTwice) return similar->second;
    if (number) return BadInput("there is no column {}: there are {}, from 0", text, width_);
    if (names_.empty()) {
      return BadInput("no header names a column '{}'; give its number, from 0", text);
    }
    return BadInput("there is no column '{}'{}", text, Suggestion(text, names_));
  }

  Status Add(const std::string& text, std::vector<int32_t>& columns) const {
    const auto [from, to] = by_name_.contains(text) ? std::pair(text, text) : Ends(text);
    ASSIGN_OR_RETURN(int64_t first, FindOne(from));
    ASSIGN_OR_RETURN(int64_t last, FindOne(to));
    // I1..I13 counts names, wherever they are; any other range counts positions.
    const auto [stem, first_digits] = SplitSuffix(from);
    const auto [last_stem, last_digits] = SplitSuffix(to);
    const bool counts_names =
        !stem.empty() && stem == last_stem && AsNumber(first_digits) && AsNumber(last_digits);
    if (counts_names)
      std::tie(first, last) = std::pair(*AsNumber(first_digits), *AsNumber(last_digits));
    if (first > last) return BadInput("the range '{}' runs backwards", text);
    for (int64_t offset = 0; offset <= last - first; ++offset) {
      StatusOr<int32_t> column = static_cast<int32_t>(first + offset);
      if (counts_names) {
        column = FindOne(fmt::format("{}{:0{}}", stem, first + offset, first_digits.size()));
      }
      RETURN_IF_ERROR(column.status());
      columns.push_back(*column);
    }
    return OkStatus();
  }

  int64_t width_;
  const std::vector<std::string>& names_;
  std::unordered_map<std::string, int32_t> by_name_;
  std::unordered_map<std::string, int32_t> by_lower_case_;
};

// A file that is too narrow for all the numbered columns lacks those of the labels.
std::vector<int32_t> AbsentColumns(const Recipe& recipe, int64_t width) {
  if (!recipe.drop_labels || recipe.UsesNames()) return {};
  const std::vector<std::string> no_names;
  std::set<int32_t> labels;
  bool too_narrow = false;
  for (const proto::Input& input : recipe.data.inputs()) {
    too_narrow = too_narrow || !ColumnFinder(width, no_names).Find(input).ok();
    if (!IsLabel(input) || input.columns().empty()) continue;
    if (const auto columns = ColumnFinder(kMostRowElements, no_names).Find(input); columns.ok()) {
      labels.insert(columns->begin(), columns->end());
    }
  }
  return too_narrow ? std::vector(labels.begin(), labels.end()) : std::vector<int32_t>();
}

}  // namespace

std::vector<const proto::Input*> Recipe::Wanted() const {
  std::vector<const proto::Input*> wanted;
  for (const proto::Input& input : data.inputs()) {
    if (!drop_labels || !IsLabel(input)) wanted.push_back(&input);
  }
  return wanted;
}

bool Recipe::UsesNames() const {
  return std::ranges::any_of(data.inputs(), [](const proto::Input& input) {
    return std::ranges::any_of(input.columns(), [](const std::string& text) {
      const auto [from, to] = Ends(text);
      return !AsNumber(from) || !AsNumber(to);
    });
  });
}

std::string Recipe::Fingerprint() const {
  // Clears what is known not to matter, so that a new key counts until it is listed here.
  proto::Data kept = data;
  kept.clear_location();
  kept.clear_train();
  kept.clear_eval();
  kept.clear_holdout();
  kept.clear_shuffle();
  kept.clear_cache();
  for (proto::Input& input : *kept.mutable_inputs()) {
    input.clear_location();
    input.clear_name();
    input.clear_mean();
    input.clear_std();
    input.clear_crop();
    input.clear_flip();
  }
  std::string text =
      fmt::format("{} {} {}", drop_labels, kept.ByteSizeLong(), kept.SerializeAsString());
  for (const std::string& name : names) text += fmt::format("{} {}", name.size(), name);
  return text;
}

StatusOr<std::vector<Selection>> Select(const Recipe& recipe, const Shape& row_shape,
                                        const std::vector<std::string>& names) {
  ASSIGN_OR_RETURN(const int64_t width, CheckedElements(row_shape));
  const std::vector<int32_t> absent = AbsentColumns(recipe, width);
  const ColumnFinder finder(width + std::ssize(absent), names);
  std::vector<Selection> selections;
  int64_t total = 0;
  for (const proto::Input* input : recipe.Wanted()) {
    ASSIGN_OR_RETURN(std::vector<int32_t> columns, finder.Find(*input));
    for (int32_t& column : columns) {
      const int32_t moved = column - (std::ranges::lower_bound(absent, column) - absent.begin());
      if (moved >= width || std::ranges::binary_search(absent, column)) {
        return BadInput("input '{}': there is no column {}", input->name(), column);
      }
      column = moved;
    }
    Shape shape = input->columns().empty() ? row_shape : Shape{std::ssize(columns)};
    if (!input->shape().empty()) shape = ShapeOf(*input);
    ASSIGN_OR_RETURN(const int64_t elements, CheckedElements(shape));
    if (elements != std::ssize(columns)) {
      return BadInput("input '{}': its shape {} holds {} numbers, but it has {}", input->name(),
                      ShapeText(shape), elements, columns.size());
    }
    RETURN_IF_ERROR(CheckedElements({total += elements}).status());
    selections.push_back({input, std::move(columns), std::move(shape)});
  }
  return selections;
}

StatusOr<int64_t> CheckedElements(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 1 || size > kMostRowElements / count) {
      return BadInput("an example has the shape {}, but must hold from 1 to {} numbers",
                      ShapeText(shape), kMostRowElements);
    }
    count *= size;
  }
  return count;
}

}  // namespace oarlock::data
