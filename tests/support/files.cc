#include "tests/support/files.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/status.h"

namespace oarlock::testing {

namespace fs = std::filesystem;

ScratchFolder::ScratchFolder() : path_(fs::temp_directory_path() / "oarlock-test-XXXXXX") {
  OARLOCK_CHECK(mkdtemp(path_.data()) != nullptr);
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string ScratchFolder::operator/(std::string_view name) const { return fs::path(path_) / name; }

std::string ScratchFolder::Write(std::string_view name, std::string_view contents) const {
  const fs::path path = *this / name;
  fs::create_directories(path.parent_path());
  OARLOCK_CHECK(std::ofstream(path, std::ios::binary) << contents);
  return path;
}

std::string ReadFile(const std::string& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

std::string SourcePath(std::string_view relative) { return fs::path(OARLOCK_SOURCE) / relative; }

}  // namespace oarlock::testing
