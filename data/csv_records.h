// Delimited text as records of cells, in pieces that can be split on different threads.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/input_stream.h"

namespace oarlock::data {

struct Dialect {
  // A space stands for any run of spaces.
  char separator = ',';
  // '\r' only in a file with no other line ends.
  char newline = '\n';
};

// Splits text that starts at a record.
class RecordSplitter {
 public:
  RecordSplitter(std::string_view text, Dialect dialect)
      : next_(text.data()), end_(text.data() + text.size()), dialect_(dialect) {}

  // Moves to the next record that is not a blank line. False at the end, or at a fault.
  bool Next();

  // Without their spaces and outer quotes. They point into the text.
  const std::vector<std::string_view>& cells() const { return cells_; }
  const char* position() const { return next_; }
  // What is wrong with the last of the cells, or null.
  const char* fault() const { return fault_; }

 private:
  bool IsBlank(char letter) const;
  const char* SkipBlanks(const char* text) const;
  std::string_view Trimmed(const char* begin, const char* end) const;
  // Returns where the cell ends.
  const char* AddQuoted(const char* quote);

  const char* next_;
  const char* end_;
  Dialect dialect_;
  std::vector<std::string_view> cells_;
  const char* fault_ = nullptr;
};

// Whole records.
struct Chunk {
  std::string text;
  int64_t first_line = 1;

  int64_t LineOf(size_t offset, char newline) const;
};

// Reads a file in chunks of about a megabyte.
class ChunkReader {
 public:
  // Passes over a byte-order mark and `skip_lines` lines.
  static StatusOr<ChunkReader> Open(const std::string& path, int64_t skip_lines);

  char newline() const { return newline_; }
  // What is read and not yet handed out. After Open it holds the first record, if there is one.
  const Chunk& pending() const { return pending_; }
  void Drop(size_t bytes);

  // The text is empty only at the end.
  Status Next(char separator, Chunk& chunk);

 private:
  explicit ChunkReader(InputStream stream) : stream_(std::move(stream)) {}

  Status ReadMore();
  Status ReadLine();

  InputStream stream_;
  bool more_ = true;
  char newline_ = '\n';
  Chunk pending_;
};

}  // namespace oarlock::data
