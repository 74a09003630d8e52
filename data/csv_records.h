// Delimited text as records of cells.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace oarlock::data {

using Cells = std::span<const std::string_view>;

inline bool AllEmpty(Cells cells) { return std::ranges::all_of(cells, &std::string_view::empty); }

// Without the spaces, no-break spaces, tabs and carriage returns at its ends.
std::string_view Trimmed(std::string_view text);

struct Dialect {
  // A space stands for any run of spaces.
  char separator = ',';
  // '\r' only in a file with no other line ends.
  char newline = '\n';
};

// Splits text that starts at a record.
class RecordSplitter {
 public:
  RecordSplitter(std::string_view text, Dialect dialect);

  // Moves to the next record that is not a blank line. False at the end, or at a fault.
  bool Next();

  // Without their spaces and quoting. Valid until the next record.
  Cells cells() const { return {cells_.data(), count_}; }
  // Where the record starts in the text, and where one of its cells does.
  const char* start() const { return start_; }
  const char* StartOf(size_t cell) const;
  bool spans_lines() const { return spans_lines_; }
  const char* position() const { return next_; }
  // What is wrong with the last of the cells, or null.
  const char* fault() const { return fault_; }

 private:
  bool IsBlank(char letter) const;
  const char* SkipBlanks(const char* text) const;
  void AddCell(std::string_view cell);
  // Each splits the record at `start_`. The first is the quicker, but returns false at a quote.
  bool SplitPlain();
  void SplitAny();
  // Returns where the cell ends.
  const char* AddQuoted(const char* quote);

  const char* begin_;
  const char* start_ = nullptr;
  const char* next_;
  const char* end_;
  Dialect dialect_;
  std::vector<uint64_t> punctuation_;
  // The first `count_` are the record's.
  std::vector<std::string_view> cells_;
  size_t count_ = 0;
  // The text of the cells that had doubled quotes, and where each started.
  std::deque<std::pair<std::string, const char*>> unquoted_;
  const char* fault_ = nullptr;
  bool spans_lines_ = false;
};

// The length of the whole records that `text` starts with. A line end inside quotes ends none.
size_t WholeRecords(std::string_view text, Dialect dialect);

}  // namespace oarlock::data
