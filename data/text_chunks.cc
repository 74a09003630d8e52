#include "data/text_chunks.h"

#include <algorithm>

#include "data/byte_search.h"
#include "data/csv_records.h"

namespace oarlock::data {
namespace {

// Small enough that a chunk and its rows stay in a core's own cache.
constexpr size_t kChunkBytes = size_t{128} << 10;
constexpr size_t kMostRecordBytes = size_t{64} << 20;
constexpr size_t kNone = std::string::npos;

}  // namespace

int64_t Chunk::LineOf(size_t offset, char newline) const {
  return first_line + CountByte({text.data(), offset}, newline);
}

StatusOr<ChunkReader> ChunkReader::Open(const std::string& path, int64_t skip_lines) {
  ASSIGN_OR_RETURN(InputStream stream, InputStream::Open(path));
  ChunkReader reader(std::move(stream));
  std::string& text = reader.pending_.text;
  do {
    RETURN_IF_ERROR(reader.ReadMore());
  } while (reader.more_ && text.find_first_of("\r\n") >= text.size() - 1);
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

size_t ChunkReader::WholeLength() const {
  return separator_ ? WholeRecords(pending_.text, {*separator_, newline_})
                    : pending_.text.rfind(newline_) + 1;
}

Status ChunkReader::Next(Chunk& chunk) {
  size_t length = 0;
  while (more_ && (length = WholeLength()) == 0) {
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
  const size_t count = std::min(std::max(kChunkBytes, size), kMostRecordBytes - size);
  ASSIGN_OR_RETURN(more_, stream_.Append(count, pending_.text));
  return OkStatus();
}

Status ChunkReader::ReadLine() {
  while (more_ && pending_.text.find(newline_) == kNone) RETURN_IF_ERROR(ReadMore());
  return OkStatus();
}

}  // namespace oarlock::data
