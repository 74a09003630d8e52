// Delimited text whose wanted columns are numbers.
#pragma once

#include <string>
#include <vector>

#include "data/block_file.h"
#include "data/recipe.h"

namespace oarlock::data {

Status ParseCsv(const std::string& path, const Recipe& recipe, int threads, BlockWriter& writer);

// The names in the file's header; none if it has none.
StatusOr<std::vector<std::string>> CsvNames(const std::string& path, const Recipe& recipe);

// "file:line:column" of one number of a parsed row, found by reading the file again.
StatusOr<std::string> CsvPlace(const std::string& path, const Recipe& recipe, int64_t row,
                               int slice, int64_t element);

}  // namespace oarlock::data
