// Real files for tests.
#pragma once

#include <string>
#include <string_view>

namespace oarlock::testing {

// A new folder, removed with all that it holds at the end of its scope.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::string& path() const { return path_; }
  std::string operator/(std::string_view name) const;
  // Returns the file's path.
  std::string Write(std::string_view name, std::string_view contents) const;

 private:
  std::string path_;
};

std::string ReadFile(const std::string& path);

// A path in the repository.
std::string SourcePath(std::string_view relative);

}  // namespace oarlock::testing
