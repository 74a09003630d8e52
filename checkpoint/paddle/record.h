// A tensor as Paddle stores it: a header with its type and shape, then its elements. It has no
// name.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/shape.h"
#include "base/status.h"
#include "base/storage.h"

namespace oarlock::checkpoint::paddle {

struct ElementType {
  int number;  // Paddle's.
  // As safetensors names it.
  std::string_view name;
  int bytes;
};

// Bad input for a number that is not an element type.
StatusOr<ElementType> FindElementType(int number);

struct Record {
  ElementType type;
  Shape shape;
  // Where its elements lie in the file.
  int64_t begin;
  int64_t end;
};

// Reads only the header, and refuses it as bad input unless all that it claims lies within the
// file. Messages leave the path to the caller.
StatusOr<Record> ReadRecord(const ReadableFile& file, int64_t offset);

// Whether the file begins as every record does, as far as it goes. Text, programs and pickles
// don't.
StatusOr<bool> BeginsAsRecord(const ReadableFile& file);

// Whether the whole file parses as some rows of a table, with their ids.
bool IsSelectedRows(const ReadableFile& file);

}  // namespace oarlock::checkpoint::paddle
