#include "data/columns.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include <optional>
#include <set>

#include "base/suggest.h"

namespace oarlock::data {
namespace {

constexpr int64_t kMostNames = int64_t{1} << 20;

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

// Names that differ only in the number at their end, such as I1 to I13.
struct Series {
  std::string stem;
  int64_t first;
  int64_t last;
  size_t digits;

  static std::optional<Series> Between(const std::string& from, const std::string& to) {
    const size_t length = from.find_last_not_of("0123456789") + 1;
    const std::string stem = from.substr(0, length);
    if (!to.starts_with(stem)) return {};
    const std::optional<int64_t> first = AsNumber(from.substr(length));
    const std::optional<int64_t> last = AsNumber(to.substr(length));
    if (!first || !last) return {};
    return Series{stem, *first, *last, from.size() - length};
  }

  std::string Name(int64_t offset) const {
    return fmt::format("{}{:0{}}", stem, first + offset, digits);
  }
};

Status RunsBackwards(const std::string& text) {
  return BadInput("the range '{}' runs backwards", text);
}

}  // namespace

bool IsByName(const std::string& text) {
  const auto [from, to] = Ends(text);
  return !AsNumber(from) || !AsNumber(to);
}

bool SpansNamedPositions(const std::string& text) {
  const auto [from, to] = Ends(text);
  return from != to && !Series::Between(from, to);
}

StatusOr<std::vector<std::string>> ExpandNames(const Texts& texts) {
  std::vector<std::string> names;
  for (const std::string& text : texts) {
    const auto [from, to] = Ends(text);
    const std::optional<Series> series = Series::Between(from, to);
    if (!series) {
      names.push_back(text);
      continue;
    }
    if (series->first > series->last) return RunsBackwards(text);
    if (series->last - series->first >= kMostNames - std::ssize(names)) {
      return BadInput("'{}' makes more than {} names", text, kMostNames);
    }
    for (int64_t i = 0; i <= series->last - series->first; ++i) names.push_back(series->Name(i));
  }
  return names;
}

ColumnMap::ColumnMap(const Recipe& recipe, int64_t width, std::vector<std::string> names)
    : width_(width), names_(std::move(names)) {
  if (!recipe.data.names().empty()) job_names_ = recipe.names;
  for (int32_t i = 0; i < std::ssize(names_); ++i) {
    for (auto [map, name] : {std::pair(&by_name_, names_[i]),
                             std::pair(&by_lower_case_, absl::AsciiStrToLower(names_[i]))}) {
      if (const auto [entry, added] = map->emplace(name, i); !added) entry->second = kTwice;
    }
  }
  if (recipe.drop_labels) absent_ = AbsentColumns(recipe);
  width_ = width + std::ssize(absent_);
}

// A file that is too narrow for all the names, or all the numbered columns, lacks the labels.
std::vector<int32_t> ColumnMap::AbsentColumns(const Recipe& recipe) {
  const auto fails = [&](const proto::Input& input) {
    return std::ranges::any_of(ColumnLists(input),
                               [&](const Texts* texts) { return !Find(*texts).ok(); });
  };
  const bool too_narrow = std::ssize(names_) > width_ ||
                          (!recipe.UsesNames() && recipe.full_width > width_) ||
                          (!recipe.UsesNames() && std::ranges::any_of(recipe.data.inputs(), fails));
  if (!too_narrow) return {};
  width_ = kMostRowElements;
  std::set<int32_t> labels;
  for (const proto::Input& input : recipe.data.inputs()) {
    if (!IsLabel(input)) continue;
    for (const Column& column : Find(input.columns()).value_or(std::vector<Column>())) {
      labels.insert(column.index);
    }
  }
  return {labels.begin(), labels.end()};
}

StatusOr<std::vector<Column>> ColumnMap::Find(const Texts& texts) const {
  std::vector<Column> columns;
  for (const std::string& text : texts) {
    RETURN_IF_ERROR(Add(text, columns));
    RETURN_IF_ERROR(CheckedElements({std::ssize(columns)}).status());
  }
  for (Column& column : columns) {
    const auto after = std::ranges::lower_bound(absent_, column.index);
    const int32_t moved = column.index - (after - absent_.begin());
    if (moved >= width_ - std::ssize(absent_) ||
        (after != absent_.end() && *after == column.index)) {
      return BadInput("there is no column {}", column.name);
    }
    column.index = moved;
  }
  return columns;
}

std::vector<std::string> ColumnMap::FileNames() const {
  // A header names only the columns that are there.
  if (std::ssize(names_) + std::ssize(absent_) == width_) return names_;
  std::vector<std::string> names;
  for (int32_t i = 0; i < std::ssize(names_); ++i) {
    if (!std::ranges::binary_search(absent_, i)) names.push_back(names_[i]);
  }
  return names;
}

StatusOr<int32_t> ColumnMap::FindOne(const std::string& text) const {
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
    return BadInput("no header names a column '{}'; give its number, from 0, or set 'names'", text);
  }
  return BadInput("there is no column '{}'{}", text, Suggestion(text, names_));
}

Status ColumnMap::Add(const std::string& text, std::vector<Column>& columns) const {
  const auto [from, to] = by_name_.contains(text) ? std::pair(text, text) : Ends(text);
  ASSIGN_OR_RETURN(int64_t first, FindOne(from));
  ASSIGN_OR_RETURN(int64_t last, FindOne(to));
  // I1..I13 counts names, wherever they are; any other range counts positions.
  const std::optional<Series> series = Series::Between(from, to);
  const bool counts_names = series && !series->stem.empty();
  if (counts_names) std::tie(first, last) = std::pair(series->first, series->last);
  if (first > last) return RunsBackwards(text);
  // A header has no say in the name of a numbered column, since the next file may have none.
  const bool numbered = series && series->stem.empty() && series->first == first;
  const std::vector<std::string>& names = numbered ? job_names_ : names_;
  for (int64_t offset = 0; offset <= last - first; ++offset) {
    StatusOr<int32_t> index = static_cast<int32_t>(first + offset);
    if (counts_names) index = FindOne(series->Name(offset));
    RETURN_IF_ERROR(index.status());
    columns.push_back(
        {*index, *index < std::ssize(names) ? names[*index] : std::to_string(*index)});
  }
  return OkStatus();
}

StatusOr<std::vector<Selection>> Select(const Recipe& recipe, const Shape& row_shape,
                                        const std::vector<std::string>& names) {
  ASSIGN_OR_RETURN(const int64_t width, CheckedElements(row_shape));
  const ColumnMap map(recipe, width, names);
  return SelectWith(recipe, row_shape, [&](const Texts& texts) { return map.Find(texts); });
}

}  // namespace oarlock::data
