// Delimited text.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/text_file.h"

namespace oarlock::data {

// The recipe outlives the file.
StatusOr<std::unique_ptr<TextFile>> OpenCsv(const std::string& path, const Recipe& recipe);

// The names in the file's header; none if it has none.
StatusOr<std::vector<std::string>> CsvNames(const std::string& path, const Recipe& recipe);

}  // namespace oarlock::data
