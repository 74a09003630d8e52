// Where checkpoints and their files lie under an output folder.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"
#include "base/storage.h"
#include "checkpoint/reader.h"

namespace oarlock::checkpoint {

std::string JoinPath(std::string_view folder, std::string_view name);

std::string CheckpointPath(const std::string& output_folder, int64_t step);
std::string ManifestPath(const std::string& checkpoint);

// Safe on any file system, one that ignores case too, whatever the variable's name.
std::string ShardFileName(const std::string& variable, int64_t begin, int64_t end,
                          int64_t generation);

// Whether `name` is one that ShardFileName could give. No such name leaves its folder.
bool IsShardFileName(std::string_view name);

// The folder of every save, published or not, oldest first.
StatusOr<std::vector<Listed>> ListSaves(Storage& storage, const std::string& output_folder);

// As List, for a folder that a user named: the folder of checkpoints itself will do too.
StatusOr<std::vector<Listed>> ListWithin(Storage& storage, const std::string& folder);

}  // namespace oarlock::checkpoint
