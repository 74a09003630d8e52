#pragma once

#include <memory>

#include "data/recipe.h"
#include "data/table.h"

namespace oarlock::data {

// Random rows in host memory, a pure function of `key`. All are made at the first use of any, so a
// process that only opens the data pays nothing.
StatusOr<std::unique_ptr<Table>> MakeSynthetic(const Recipe& recipe, int64_t rows, uint64_t key);

}  // namespace oarlock::data
