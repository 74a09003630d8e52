// Which files make up a Paddle model.
#pragma once

#include <string>
#include <vector>

#include "base/status.h"
#include "base/storage.h"

namespace oarlock::checkpoint::paddle {

// What the user named.
struct Source {
  // A model's folder, or its program.
  std::string path;
  // The program and the combined file, for those that do not have the usual names.
  std::string program;
  std::string params;
};

struct ModelFiles {
  std::string folder;
  // Paths. Either is empty if the model has none, but a combined file always has its program.
  std::string program;
  std::string params;
  // The names of all else in the folder.
  std::vector<std::string> others;
};

// Bad input if that is ambiguous, or the model is in a form that cannot be imported.
StatusOr<ModelFiles> FindFiles(Storage& storage, const Source& source);

bool IsPickle(const std::string& name);

}  // namespace oarlock::checkpoint::paddle
