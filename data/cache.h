// The cache of parsed files. Any number of processes may share it, and it may be deleted at any
// time. docs/data.md tells where it is.
#pragma once

#include <string>
#include <vector>

#include "data/recipe.h"
#include "data/table.h"

namespace oarlock::data {

// A table for each path. Those that the cache lacks are parsed into it, in parallel; if several
// are at fault, the error is the first one's.
StatusOr<Tables> OpenCached(const std::vector<std::string>& paths, const Recipe& recipe);

}  // namespace oarlock::data
