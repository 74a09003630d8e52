#include "data/csv_records.h"

#include <absl/strings/str_replace.h>

#include <bit>

#include "data/byte_search.h"

namespace oarlock::data {
namespace {

constexpr size_t kWordBits = 64;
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

}  // namespace

std::string_view Trimmed(std::string_view text) {
  constexpr std::string_view kNoBreakSpace = "\xc2\xa0";
  const auto is_blank = [](char letter) {
    return letter == ' ' || letter == '\t' || letter == '\r';
  };
  while (!text.empty() && (is_blank(text.front()) || text.starts_with(kNoBreakSpace))) {
    text.remove_prefix(is_blank(text.front()) ? 1 : kNoBreakSpace.size());
  }
  while (!text.empty() && (is_blank(text.back()) || text.ends_with(kNoBreakSpace))) {
    text.remove_suffix(is_blank(text.back()) ? 1 : kNoBreakSpace.size());
  }
  return text;
}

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

RecordSplitter::RecordSplitter(std::string_view text, Dialect dialect)
    : begin_(text.data()),
      next_(begin_),
      end_(begin_ + text.size()),
      dialect_(dialect),
      punctuation_(MarkPunctuation(text, dialect.separator)) {}

const char* RecordSplitter::StartOf(size_t cell) const {
  for (const auto& [text, start] : unquoted_) {
    if (text.data() == cells_[cell].data()) return start;
  }
  return cells_[cell].data();
}

inline bool RecordSplitter::IsBlank(char letter) const {
  return letter <= ' ' && IsBlankIn(dialect_, letter);
}

inline const char* RecordSplitter::SkipBlanks(const char* text) const {
  while (text != end_ && IsBlank(*text)) ++text;
  return text;
}

inline void RecordSplitter::AddCell(std::string_view cell) {
  if (count_ == cells_.size()) cells_.resize(2 * count_ + 1);
  cells_[count_++] = cell;
}

const char* RecordSplitter::AddQuoted(const char* quote) {
  const size_t close = ClosingQuote({quote, end_}, 0);
  if (close == kNone) {
    AddCell({quote, quote});
    fault_ = "this quote is never closed";
    return end_;
  }
  std::string_view cell = Trimmed({quote + 1, quote + close});
  if (cell.find('"') != kNone) {
    unquoted_.emplace_back(absl::StrReplaceAll({cell.data(), cell.size()}, {{"\"\"", "\""}}),
                           quote);
    cell = unquoted_.back().first;
  }
  AddCell(cell);
  spans_lines_ |= std::string_view(quote, close).find(dialect_.newline) != kNone;
  const char* after = quote + close + 1;
  while (after != end_ && *after != dialect_.separator && IsBlank(*after)) ++after;
  if (after == end_ || *after == dialect_.separator || *after == dialect_.newline) return after;
  fault_ = "text follows the closing quote; write a quote inside a quoted cell as two";
  return end_;
}

bool RecordSplitter::Next() {
  start_ = SkipBlanks(next_);
  while (start_ != end_ && *start_ == dialect_.newline) start_ = SkipBlanks(start_ + 1);
  if (start_ == end_) return false;
  if (!unquoted_.empty()) unquoted_.clear();
  spans_lines_ = false;
  if (dialect_.separator == ' ' || !SplitPlain()) SplitAny();
  return fault_ == nullptr;
}

bool RecordSplitter::SplitPlain() {
  const auto [separator, newline] = dialect_;
  const char* const end = end_;
  const size_t offset = start_ - begin_;
  const uint64_t* word = &punctuation_[offset / kWordBits];
  const char* base = start_ - offset % kWordBits;
  const char* cell = start_;
  size_t count = 0;
  bool has_blanks = false;
  for (uint64_t marks = *word & ~uint64_t{0} << offset % kWordBits;;
       base += kWordBits, marks = *++word) {
    if (count + kWordBits > cells_.size()) cells_.resize(2 * (count + kWordBits));
    std::string_view* const cells = cells_.data();
    for (; marks != 0; marks &= marks - 1) {
      const char* at = base + std::countr_zero(marks);
      const char letter = at != end ? *at : newline;
      if (letter == separator) {
        cells[count++] = {cell, at};
        cell = at + 1;
      } else if (letter == newline) {
        cells[count] = Trimmed({cell, at});
        count_ = count + 1;
        next_ = at == end ? at : at + 1;
        for (size_t i = 0; has_blanks && i < count; ++i) cells[i] = Trimmed(cells[i]);
        return true;
      } else if (letter == '"') {
        return false;
      } else if (at + 1 == end || at[1] != newline) {
        has_blanks = true;
      }
    }
  }
}

void RecordSplitter::SplitAny() {
  const auto [separator, newline] = dialect_;
  const char* const end = end_;
  const char* at = start_;
  count_ = 0;
  while (true) {
    if (at != end && *at == '"') {
      at = AddQuoted(at);
    } else {
      const char* begin = at;
      while (at != end && *at != separator && *at != newline) ++at;
      if (at != begin || separator != ' ') AddCell(Trimmed({begin, at}));
    }
    if (at == end || *at == newline) break;
    at = SkipBlanks(at + 1);
  }
  next_ = at == end ? at : at + 1;
}

}  // namespace oarlock::data
