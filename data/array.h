// The binary formats: idx, CIFAR-10 and npy. Each is a header and then a dense array.
#pragma once

#include <string>

#include "data/block_file.h"
#include "data/recipe.h"

namespace oarlock::data {

// Bytes stay bytes; any other type becomes float32.
Status ParseArray(const std::string& path, const Recipe& recipe, BlockWriter& writer);

}  // namespace oarlock::data
