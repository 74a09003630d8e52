// Access to output folders and checkpoints. It asks for no more than an object store can give:
// whole files that appear atomically, ranged reads and listings. No folder is ever renamed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/status.h"

namespace oarlock {

using Bytes = std::span<const std::byte>;

inline Bytes BytesOf(std::string_view text) { return std::as_bytes(std::span(text)); }

// Safe to use from several threads.
class ReadableFile {
 public:
  virtual ~ReadableFile() = default;
  virtual int64_t size() const = 0;
  // Fills `target`, or fails.
  virtual Status ReadAt(int64_t offset, std::span<std::byte> target) const = 0;
};

// Nothing appears at the file's path before Commit, and a file dropped without it leaves nothing.
class WritableFile {
 public:
  virtual ~WritableFile() = default;
  virtual Status Append(Bytes bytes) = 0;
  // Makes the whole file durable, and then visible, replacing any other at its path.
  virtual Status Commit() = 0;
};

// Held until it is destroyed or its process dies.
class FolderLock {
 public:
  virtual ~FolderLock() = default;
};

// Safe to use from several threads. Every error names its path; a missing one is kNotFound.
class Storage {
 public:
  enum class Entry { kMissing, kFile, kFolder };

  virtual ~Storage() = default;
  virtual Entry Find(const std::string& path) = 0;
  // Whether the path only points at something that lives elsewhere.
  virtual bool IsLink(const std::string& /*path*/) { return false; }
  // The names in a folder, sorted; none if it is missing.
  virtual StatusOr<std::vector<std::string>> List(const std::string& folder) = 0;
  virtual StatusOr<std::unique_ptr<ReadableFile>> Open(const std::string& path) = 0;
  // Makes the folders above it too.
  virtual StatusOr<std::unique_ptr<WritableFile>> Create(const std::string& path) = 0;
  // Adds to the end of a log, which readers see at once and a crash may cut short.
  virtual Status AppendToLog(const std::string& path, std::string_view text) = 0;
  // Durably removes a file, or a folder with all that it holds. A missing one is no error.
  virtual Status Remove(const std::string& path) = 0;
  // Makes the folder. Fails with kAlreadyExists while another holds it.
  virtual StatusOr<std::unique_ptr<FolderLock>> Lock(const std::string& folder) = 0;

  StatusOr<std::string> ReadAll(const std::string& path, int64_t most_bytes);
  Status WriteAll(const std::string& path, std::string_view contents);
};

Storage& LocalStorage();

// `path` made absolute against `folder`, or against the working folder if that is empty. A URL is
// an error, never a local folder.
StatusOr<std::string> ResolvePath(const std::string& path, const std::string& folder = "");

}  // namespace oarlock
