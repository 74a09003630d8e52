#include "base/storage.h"

#include <filesystem>

namespace oarlock {

StatusOr<std::string> Storage::ReadAll(const std::string& path, int64_t most_bytes) {
  ASSIGN_OR_RETURN(const auto file, Open(path));
  if (file->size() > most_bytes) {
    return BadInput("{}: has {} bytes; the limit is {}", path, file->size(), most_bytes);
  }
  std::string contents(file->size(), '\0');
  RETURN_IF_ERROR(file->ReadAt(0, std::as_writable_bytes(std::span(contents))));
  return contents;
}

Status Storage::WriteAll(const std::string& path, std::string_view contents) {
  ASSIGN_OR_RETURN(const auto file, Create(path));
  RETURN_IF_ERROR(file->Append(BytesOf(contents)));
  return file->Commit();
}

StatusOr<std::string> ResolvePath(const std::string& path, const std::string& folder) {
  if (path.empty()) return BadInput("a path is empty");
  if (const size_t end = path.find("://"); end != std::string::npos && path.find('/') > end) {
    return BadInput("{}: the scheme '{}' is not supported; give a local path", path,
                    path.substr(0, end));
  }
  std::error_code error;
  std::filesystem::path resolved;
  // ".." stays: after a symbolic link, it is not the folder that the text suggests.
  for (const auto& part : std::filesystem::absolute(std::filesystem::path(folder) / path, error)) {
    if (!part.empty() && part != ".") resolved /= part;
  }
  if (error) return BadInput("{}: {}", path, error.message());
  return resolved.string();
}

}  // namespace oarlock
