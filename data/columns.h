// From the names, numbers and ranges in a job to the columns of a file. Errors have no place.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "base/status.h"
#include "data/recipe.h"

namespace oarlock::data {

// Whether a name, number or range has a name in it.
bool IsByName(const std::string& text);

// Whether it is a range between two names that takes whatever columns lie between them.
bool SpansNamedPositions(const std::string& text);

// Writes out ranges such as I1..I13 and 1..26.
StatusOr<std::vector<std::string>> ExpandNames(const Texts& texts);

class ColumnMap {
 public:
  // For a file of this many columns. `names` are its header's, the recipe's or none. Where the
  // recipe drops the labels, the file may lack their columns.
  ColumnMap(const Recipe& recipe, int64_t width, std::vector<std::string> names);

  StatusOr<std::vector<Column>> Find(const Texts& texts) const;

  // Of the columns that the file has.
  std::vector<std::string> FileNames() const;
  int64_t absent_count() const { return std::ssize(absent_); }

 private:
  static constexpr int32_t kTwice = -1;

  StatusOr<int32_t> FindOne(const std::string& text) const;
  Status Add(const std::string& text, std::vector<Column>& columns) const;
  std::vector<int32_t> AbsentColumns(const Recipe& recipe);

  // With the absent columns, as are all positions but those that Find returns.
  int64_t width_;
  std::vector<std::string> names_;
  std::vector<std::string> job_names_;
  std::unordered_map<std::string, int32_t> by_name_;
  std::unordered_map<std::string, int32_t> by_lower_case_;
  std::vector<int32_t> absent_;
};

// The columns of each wanted input, in a file whose rows have this shape and these names, if any.
StatusOr<std::vector<Selection>> Select(const Recipe& recipe, const Shape& row_shape,
                                        const std::vector<std::string>& names);

}  // namespace oarlock::data
