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

std::string CheckpointsFolder(const std::string& output_folder);
// Where a step's shards are written, and so its checkpoint in the per-variable layout.
std::string ShardFolder(const std::string& output_folder, int64_t step);
std::string ManifestPath(const std::string& checkpoint);
std::string CombinedPath(const std::string& output_folder, int64_t step);
// Whether `path` is one that CombinedPath could give.
bool IsCombinedPath(const std::string& path);

// Safe on any file system, one that ignores case too, whatever the variable's name.
std::string ShardFileName(const std::string& variable, int64_t begin, int64_t end,
                          int64_t generation);

// Whether `name` is one that ShardFileName could give. No such name leaves its folder.
bool IsShardFileName(std::string_view name);
bool IsShardFileOf(std::string_view name, int64_t generation);

// Whether a file is one that Storage::Create began and never committed.
bool IsPartialName(std::string_view name);

// What there is of one step.
struct Save {
  int64_t step;
  // In the order of List. With none, its folder holds only shards.
  std::vector<std::string> published;
};

// Every step that has a folder or a file, oldest first.
StatusOr<std::vector<Save>> ListSaves(Storage& storage, const std::string& output_folder);

// As List, for a folder that a user named: the folder of checkpoints itself will do too.
StatusOr<std::vector<Listed>> ListWithin(Storage& storage, const std::string& folder);

}  // namespace oarlock::checkpoint
