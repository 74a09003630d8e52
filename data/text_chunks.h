// A text file in pieces that can be parsed on different threads.
#pragma once

#include <optional>
#include <string>

#include "data/input_stream.h"

namespace oarlock::data {

// Whole records.
struct Chunk {
  std::string text;
  int64_t first_line = 1;

  int64_t LineOf(size_t offset, char newline) const;
};

class ChunkReader {
 public:
  // Passes over a byte-order mark and `skip_lines` lines.
  static StatusOr<ChunkReader> Open(const std::string& path, int64_t skip_lines);

  const std::string& path() const { return stream_.path(); }
  char newline() const { return newline_; }
  // What is read and not yet handed out. After Open it holds the first record, if there is one,
  // and perhaps the start of a later one.
  const Chunk& pending() const { return pending_; }
  void Drop(size_t bytes);

  // From now on a record is not a line, but cells with this separator, which may be quoted.
  void AllowQuotes(char separator) { separator_ = separator; }

  // The text is empty only at the end.
  Status Next(Chunk& chunk);

 private:
  explicit ChunkReader(InputStream stream) : stream_(std::move(stream)) {}

  size_t WholeLength() const;
  Status ReadMore();
  Status ReadLine();

  InputStream stream_;
  bool more_ = true;
  char newline_ = '\n';
  std::optional<char> separator_;
  Chunk pending_;
};

}  // namespace oarlock::data
