#include "checkpoint/paddle/record.h"

#include <algorithm>

#include "checkpoint/safetensors.h"
#include "proto/paddle.pb.h"

namespace oarlock::checkpoint::paddle {
namespace {

constexpr uint64_t kMostSequenceLevels = 32;
constexpr uint32_t kMostDescriptorBytes = 1024;

constexpr ElementType kElementTypes[] = {
    {0, "BOOL", 1},  {1, "I16", 2},  {2, "I32", 4},    {3, "I64", 8},      {4, "F16", 2},
    {5, "F32", 4},   {6, "F64", 8},  {19, "U64", 8},   {20, "U8", 1},      {21, "I8", 1},
    {22, "BF16", 2}, {23, "C64", 8}, {24, "C128", 16}, {32, "F8_E4M3", 1}, {33, "F8_E5M2", 1},
    {37, "U32", 4},  {38, "U64", 8}};

// A place in a file, which never passes its end.
class Cursor {
 public:
  Cursor(const ReadableFile& file, int64_t offset) : file_(file), offset_(offset) {}

  int64_t offset() const { return offset_; }

  Status Skip(uint64_t count, uint64_t width, std::string_view what) {
    if (count > (file_.size() - offset_) / width) {
      return BadInput("{} at byte {} would pass the file's end at byte {}; it may be cut short",
                      what, offset_, file_.size());
    }
    offset_ += count * width;
    return OkStatus();
  }

  Status Fill(std::span<std::byte> target, std::string_view what) {
    RETURN_IF_ERROR(Skip(target.size(), 1, what));
    return file_.ReadAt(offset_ - target.size(), target);
  }

  template <typename Number>
  StatusOr<Number> Take(std::string_view what, Number most) {
    Number number = 0;
    RETURN_IF_ERROR(Fill(std::as_writable_bytes(std::span(&number, 1)), what));
    if (number <= most) return number;
    return BadInput("{} at byte {} is {}; the most that can be read is {}", what,
                    offset_ - sizeof(Number), number, most);
  }

  Status TakeVersion() { return Take<uint32_t>("the format's version", 0).status(); }

 private:
  const ReadableFile& file_;
  int64_t offset_;
};

// What dense variables and SelectedRows both end with.
StatusOr<Record> ReadTensor(Cursor& cursor) {
  RETURN_IF_ERROR(cursor.TakeVersion());
  ASSIGN_OR_RETURN(const uint32_t length,
                   cursor.Take("the descriptor's length", kMostDescriptorBytes));
  std::string text(length, '\0');
  RETURN_IF_ERROR(cursor.Fill(std::as_writable_bytes(std::span(text)), "the descriptor"));
  proto::paddle::Tensor descriptor;
  if (!descriptor.ParseFromString(text) || !descriptor.has_element_type()) {
    return BadInput("the descriptor at byte {} does not give a type and a shape",
                    cursor.offset() - length);
  }
  ASSIGN_OR_RETURN(const ElementType type, FindElementType(descriptor.element_type()));
  Record record{.type = type, .shape = ShapeOf(descriptor), .begin = cursor.offset()};
  RETURN_IF_ERROR(CheckTensor("the tensor", record.shape));
  RETURN_IF_ERROR(
      cursor.Skip(ElementCount(record.shape), type.bytes,
                  fmt::format("the elements of {} {}", type.name, ShapeText(record.shape))));
  record.end = cursor.offset();
  return record;
}

StatusOr<Record> ReadSelectedRows(const ReadableFile& file) {
  Cursor cursor(file, 0);
  RETURN_IF_ERROR(cursor.TakeVersion());
  ASSIGN_OR_RETURN(const uint64_t rows, cursor.Take<uint64_t>("the count of rows", kMostElements));
  RETURN_IF_ERROR(cursor.Skip(rows + 1, sizeof(int64_t), "the ids and the height"));
  return ReadTensor(cursor);
}

}  // namespace

StatusOr<ElementType> FindElementType(int number) {
  const auto* found = std::ranges::find(kElementTypes, number, &ElementType::number);
  if (found == std::end(kElementTypes)) return BadInput("{} is no known element type", number);
  return *found;
}

StatusOr<Record> ReadRecord(const ReadableFile& file, int64_t offset) {
  Cursor cursor(file, offset);
  RETURN_IF_ERROR(cursor.TakeVersion());
  // Where the sequences of a batch begin, which means nothing for a weight.
  ASSIGN_OR_RETURN(const uint64_t levels,
                   cursor.Take("the count of LoD levels", kMostSequenceLevels));
  for (uint64_t level = 0; level < levels; ++level) {
    ASSIGN_OR_RETURN(const uint64_t bytes, cursor.Take<uint64_t>("a LoD level's size", UINT64_MAX));
    RETURN_IF_ERROR(cursor.Skip(bytes, 1, "a LoD level"));
  }
  return ReadTensor(cursor);
}

StatusOr<bool> BeginsAsRecord(const ReadableFile& file) {
  uint32_t version = 0;
  const size_t present = std::min<int64_t>(file.size(), sizeof(version));
  RETURN_IF_ERROR(file.ReadAt(0, std::as_writable_bytes(std::span(&version, 1)).first(present)));
  return version == 0;
}

bool IsSelectedRows(const ReadableFile& file) {
  const StatusOr<Record> record = ReadSelectedRows(file);
  return record.ok() && record->end == file.size();
}

}  // namespace oarlock::checkpoint::paddle
