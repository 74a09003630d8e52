#include "data/csv_records.h"

#include <algorithm>

namespace oarlock::data {
namespace {

constexpr size_t kChunkBytes = size_t{1} << 20;
constexpr size_t kMostRecordBytes = size_t{64} << 20;
constexpr size_t kNone = std::string_view::npos;

bool IsBlankIn(Dialect dialect, char letter) {
  return letter == ' ' || (letter == '\t' && dialect.separator != '\t') ||
         (letter == '\r' && dialect.newline != '\r');
}

// The quote that closes the one at `open`. Two quotes together stand for one.
size_t ClosingQuote(std::string_view text, size_t open) {
  size_t close = text.find('"', open + 1);
  while (close < text.size() - 1 && text[close + 1] == '"') close = text.find('"', close + 2);
  return close;
}

// A quote elsewhere, as in 5'11", is an ordinary character.
bool StartsCell(std::string_view text, size_t quote, Dialect dialect) {
  while (quote > 0) {
    const char letter = text[--quote];
    if (letter == dialect.separator || letter == dialect.newline) return true;
    if (!IsBlankIn(dialect, letter)) return false;
  }
  return true;
}

// The length of the whole records that `text` starts with. A line end inside quotes ends none.
size_t WholeRecords(std::string_view text, Dialect dialect) {
  size_t length = 0;
  for (size_t from = 0; from < text.size();) {
    const size_t quote = text.find('"', from);
    const size_t line_end = text.substr(from, quote - from).rfind(dialect.newline);
    if (line_end != kNone) length = from + line_end + 1;
    if (quote == kNone) break;
    const size_t last = StartsCell(text, quote, dialect) ? ClosingQuote(text, quote) : quote;
    if (last == kNone) break;
    from = last + 1;
  }
  return length;
}

}  // namespace

inline bool RecordSplitter::IsBlank(char letter) const {
  return letter <= ' ' && IsBlankIn(dialect_, letter);
}

inline const char* RecordSplitter::SkipBlanks(const char* text) const {
  while (text != end_ && IsBlank(*text)) ++text;
  return text;
}

inline std::string_view RecordSplitter::Trimmed(const char* begin, const char* end) const {
  while (end != begin && IsBlank(end[-1])) --end;
  return {begin, end};
}

const char* RecordSplitter::AddQuoted(const char* quote) {
  const size_t close = ClosingQuote({quote, end_}, 0);
  if (close == kNone) {
    cells_.emplace_back(quote, 0);
    fault_ = "this quote is never closed";
    return end_;
  }
  cells_.push_back(Trimmed(SkipBlanks(quote + 1), quote + close));
  const char* after = quote + close + 1;
  while (after != end_ && *after != dialect_.separator && IsBlank(*after)) ++after;
  if (after == end_ || *after == dialect_.separator || *after == dialect_.newline) return after;
  fault_ = "text follows the closing quote; write a quote inside a quoted cell as two";
  return end_;
}

bool RecordSplitter::Next() {
  const auto [separator, newline] = dialect_;
  const char* const end = end_;
  const char* at = SkipBlanks(next_);
  while (at != end && *at == newline) at = SkipBlanks(at + 1);
  if (at == end) return false;
  cells_.clear();
  while (true) {
    if (at != end && *at == '"') {
      at = AddQuoted(at);
    } else {
      const char* begin = at;
      while (at != end && *at != separator && *at != newline) ++at;
      if (at != begin || separator != ' ') cells_.push_back(Trimmed(begin, at));
    }
    if (at == end || *at == newline) break;
    at = SkipBlanks(at + 1);
  }
  next_ = at == end ? at : at + 1;
  return fault_ == nullptr;
}

int64_t Chunk::LineOf(size_t offset, char newline) const {
  return first_line + std::count(text.data(), text.data() + offset, newline);
}

StatusOr<ChunkReader> ChunkReader::Open(const std::string& path, int64_t skip_lines) {
  ASSIGN_OR_RETURN(InputStream stream, InputStream::Open(path));
  ChunkReader reader(std::move(stream));
  std::string& text = reader.pending_.text;
  RETURN_IF_ERROR(reader.ReadMore());
  if (text.starts_with("\xef\xbb\xbf")) text.erase(0, 3);
  if (text.find('\0') < text.find_first_of("\r\n")) {
    return BadInput("{}:1: is not UTF-8 text, plain or gzipped; save or unpack it as that", path);
  }
  // Old Macintosh programs, and Excel when it writes for them, end lines with a lone '\r'.
  if (const size_t first = text.find_first_of("\r\n"); first != kNone) {
    const size_t after = text.find_first_not_of('\r', first);
    if (after == kNone ? !reader.more_ : text[after] != '\n') reader.newline_ = '\r';
  }
  for (int64_t line = 0; line < skip_lines && (reader.more_ || !text.empty()); ++line) {
    RETURN_IF_ERROR(reader.ReadLine());
    reader.Drop(std::min(text.find(reader.newline_), text.size() - 1) + 1);
  }
  while (reader.more_ && text.find_first_not_of(" \r\n") == kNone) {
    reader.Drop(text.size());
    RETURN_IF_ERROR(reader.ReadMore());
  }
  reader.Drop(std::min(text.find_first_not_of(" \r\n"), text.size()));
  RETURN_IF_ERROR(reader.ReadLine());
  return reader;
}

void ChunkReader::Drop(size_t bytes) {
  pending_.first_line = pending_.LineOf(bytes, newline_);
  pending_.text.erase(0, bytes);
}

Status ChunkReader::Next(char separator, Chunk& chunk) {
  size_t length = 0;
  while (more_ && (length = WholeRecords(pending_.text, {separator, newline_})) == 0) {
    RETURN_IF_ERROR(ReadMore());
  }
  std::swap(chunk, pending_);
  if (!more_) length = chunk.text.size();
  pending_.text.assign(chunk.text, length);
  pending_.first_line = chunk.LineOf(length, newline_);
  chunk.text.resize(length);
  return OkStatus();
}

Status ChunkReader::ReadMore() {
  const size_t size = pending_.text.size();
  if (size >= kMostRecordBytes) {
    return BadInput("{}:{}: this row is longer than {} MiB, or has a quote that is never closed",
                    stream_.path(), pending_.first_line, kMostRecordBytes >> 20);
  }
  ASSIGN_OR_RETURN(more_, stream_.Append(std::max(kChunkBytes, size), pending_.text));
  return OkStatus();
}

Status ChunkReader::ReadLine() {
  while (more_ && pending_.text.find(newline_) == kNone) RETURN_IF_ERROR(ReadMore());
  return OkStatus();
}

}  // namespace oarlock::data
