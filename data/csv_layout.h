// What the top of a delimited file says about the rest: its separator, title and header.
#pragma once

#include <string>
#include <vector>

#include "data/csv_records.h"
#include "data/recipe.h"
#include "data/text_chunks.h"

namespace oarlock::data {

struct CsvLayout {
  Dialect dialect;
  // Zero, with no selections, in a file with no records.
  size_t width = 0;
  // The header's or the recipe's. The latter may include labels that the file lacks.
  std::vector<std::string> names;
  std::vector<Selection> selections;
  // The one after any title and header.
  int64_t first_line = 0;
};

// Leaves `chunks`, which was just opened, at the first example.
StatusOr<CsvLayout> ReadCsvLayout(const Recipe& recipe, ChunkReader& chunks);

}  // namespace oarlock::data
