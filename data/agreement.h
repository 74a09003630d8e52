// Columns that a job picks by position mean the same only in files that are laid out alike.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "data/recipe.h"

namespace oarlock::data {

// What the top of a delimited file says of its columns.
struct CsvColumns {
  std::string path;
  int64_t width = 0;
  // Of each column that is wanted and is no label, in lower case; none if the file has no names.
  std::vector<std::string> features;
};

// Whether the job has numbered columns and no `names`, or a range such as `age..income`.
bool PicksByPosition(const Recipe& recipe);

// Of the first of these files that has a row.
StatusOr<std::optional<CsvColumns>> FirstColumns(const std::vector<std::string>& paths,
                                                 const Recipe& recipe);

// Bad input if one of these files would give the inputs other columns than `model` does.
Status CheckColumnsAgree(const CsvColumns& model, const std::vector<std::string>& paths,
                         const Recipe& recipe);

}  // namespace oarlock::data
