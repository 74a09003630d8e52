#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/storage.h"

struct inflate_state;

namespace oarlock::data {

// A data file's bytes from first to last, inflated if it is gzipped. Every error is bad input.
class InputStream {
 public:
  static StatusOr<InputStream> Open(const std::string& path);

  const std::string& path() const { return path_; }
  bool gzipped() const { return inflater_ != nullptr; }
  int64_t position() const { return position_; }

  // Returns the number of bytes read, which is short only at the end.
  StatusOr<size_t> Read(std::span<std::byte> target);

  // Adds up to `count` bytes to `text`. False at the end.
  StatusOr<bool> Append(size_t count, std::string& text);

  // Only where the file is not gzipped.
  void Seek(int64_t position) { position_ = file_position_ = position; }

 private:
  StatusOr<size_t> ReadFile(std::span<std::byte> target);
  StatusOr<size_t> Inflate(std::span<std::byte> target);
  Status Refill();

  std::string path_;
  std::unique_ptr<ReadableFile> file_;
  int64_t file_position_ = 0;
  int64_t position_ = 0;
  std::shared_ptr<inflate_state> inflater_;
  std::vector<uint8_t> compressed_;
};

}  // namespace oarlock::data
