// Checking whole checkpoints, a chunk at a time.
#pragma once

#include <string>
#include <vector>

#include "base/status.h"
#include "checkpoint/reader.h"

namespace oarlock::checkpoint {

inline constexpr size_t kMostProblems = 100;

// Reads every byte as a restore would, and returns what is damaged, up to kMostProblems. An error
// is a failure of the storage, which says nothing about the checkpoint.
StatusOr<std::vector<std::string>> FindDamage(const Reader& reader);

}  // namespace oarlock::checkpoint
