#include "checkpoint/safetensors.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <cstring>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/memory.h"
#include "checkpoint/integrity.h"

namespace oarlock::checkpoint {
namespace {

using Json = nlohmann::json;

constexpr char kMetadataKey[] = "__metadata__";

using NamedType = std::pair<std::string_view, DType>;
constexpr NamedType kFloatingTypes[] = {{"F32", DType::kFloat32},
                                        {"F16", DType::kFloat16},
                                        {"BF16", DType::kBFloat16},
                                        {"F64", DType::kFloat64}};
constexpr NamedType kIntegerTypes[] = {{"I8", DType::kInt8},    {"I16", DType::kInt16},
                                       {"I32", DType::kInt32},  {"I64", DType::kInt64},
                                       {"U8", DType::kUint8},   {"U16", DType::kUint16},
                                       {"U32", DType::kUint32}, {"U64", DType::kUint64}};

std::optional<DType> FindType(std::span<const NamedType> types, std::string_view name) {
  const auto found = std::ranges::find(types, name, &NamedType::first);
  return found == types.end() ? std::nullopt : std::optional(found->second);
}

// Takes the parser's events, so that what has no place in a header, such as deep nesting or a
// repeated name, is refused where it appears and costs no more time or memory.
class HeaderBuilder final : public Json::json_sax_t {
 public:
  HeaderBuilder(Header& header, int64_t data_offset, int64_t file_bytes)
      : header_(header), data_offset_(data_offset), file_bytes_(file_bytes) {}

  const Status& status() const { return status_; }

  bool start_object(size_t /*size*/) override {
    if (place_ == Place::kOutside) return MoveTo(Place::kEntries);
    if (place_ != Place::kEntries) return Unexpected("an object");
    fields_ = {};
    return MoveTo(name_ == kMetadataKey ? Place::kMetadata : Place::kTensor);
  }

  bool end_object() override {
    if (place_ == Place::kTensor) status_ = AddTensor();
    return MoveTo(place_ == Place::kEntries ? Place::kOutside : Place::kEntries);
  }

  bool start_array(size_t /*size*/) override {
    if (place_ != Place::kTensor || (key_ != "shape" && key_ != "data_offsets")) {
      return Unexpected("a list");
    }
    list_ = &(key_ == "shape" ? fields_.shape : fields_.offsets).emplace();
    return MoveTo(Place::kList);
  }

  bool end_array() override { return MoveTo(Place::kTensor); }

  bool key(std::string& text) override {
    if (text.size() > kMostNameBytes) {
      status_ = BadInput("a name has {} bytes; the limit is {}", text.size(), kMostNameBytes);
    }
    // A tensor takes four keys. Counting keys also stops a header that repeats one without end.
    if (++keys_ > 4 * kMostTensors + kMostMetadataKeys + 1) {
      status_ = BadInput("the header has more keys than {} tensors and {} of metadata need",
                         kMostTensors, kMostMetadataKeys);
    }
    (place_ == Place::kEntries ? name_ : key_) = text;
    return status_.ok();
  }

  bool string(std::string& text) override {
    if (place_ == Place::kMetadata) {
      header_.metadata[key_] = std::move(text);
    } else if (place_ == Place::kTensor && key_ == "dtype" && text.size() <= kMostNameBytes) {
      fields_.type = std::move(text);
    } else {
      return Unexpected("text");
    }
    return true;
  }

  bool number_unsigned(uint64_t number) override {
    if (place_ != Place::kList) return Unexpected("a number");
    if (number > INT64_MAX - data_offset_) return Unexpected("a huge number");
    list_->push_back(static_cast<int64_t>(number));
    if (list_->size() > kMostDimensions) {
      status_ = BadInput("'{}' has a list of more than {} numbers", name_, kMostDimensions);
    }
    return status_.ok();
  }

  bool null() override {
    return (place_ == Place::kEntries && name_ == kMetadataKey) || Unexpected("null");
  }
  bool boolean(bool /*value*/) override { return Unexpected("a truth value"); }
  bool number_integer(int64_t /*number*/) override { return Unexpected("a negative number"); }
  bool number_float(double /*number*/, const std::string& /*text*/) override {
    return Unexpected("a fractional or huge number");
  }
  bool binary(Json::binary_t& /*bytes*/) override { return Unexpected("binary data"); }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    status_ = BadInput("the header is not JSON, at its byte {}", position);
    return false;
  }

 private:
  enum class Place { kOutside, kEntries, kMetadata, kTensor, kList };

  struct Fields {
    std::optional<std::string> type;
    std::optional<Shape> shape;
    std::optional<std::vector<int64_t>> offsets;
  };

  bool MoveTo(Place place) {
    place_ = place;
    return status_.ok();
  }

  bool Unexpected(std::string_view what) {
    status_ = place_ == Place::kOutside ? BadInput("the header is {}, not an object", what)
              : place_ == Place::kEntries
                  ? BadInput("'{}' is {}, not an object", name_, what)
                  : BadInput("'{}' has {} in '{}', where it cannot be", name_, what, key_);
    return false;
  }

  Status AddTensor() {
    auto& [type, shape, offsets] = fields_;
    if (!type || !shape || !offsets || offsets->size() != 2) {
      return BadInput("'{}' needs a dtype, a shape and two data_offsets", name_);
    }
    RETURN_IF_ERROR(CheckTensor(name_, *shape));
    const int64_t bytes = offsets->back() - offsets->front();
    if (bytes < 0) return BadInput("'{}' ends before it begins", name_);
    if (const auto numeric = NumericType(*type)) {
      if (const int64_t needed = ElementCount(*shape) * SizeOf(*numeric); bytes != needed) {
        return BadInput("'{}' has {} bytes, but {} of shape {} takes {}", name_, bytes, *type,
                        ShapeText(*shape), needed);
      }
    }
    if (const int64_t end = data_offset_ + offsets->back(); end > file_bytes_) {
      return BadInput("'{}' ends at byte {}, but the file has {} bytes; it may have been cut short",
                      name_, end, file_bytes_);
    }
    RETURN_IF_ERROR(CheckTensorCount(header_.tensors.size() + 1));
    TensorEntry entry{name_, *type, *std::move(shape), data_offset_ + offsets->front(), bytes};
    if (header_.tensors.emplace(name_, std::move(entry)).second) return OkStatus();
    return BadInput("'{}' is listed twice", name_);
  }

  Header& header_;
  const int64_t data_offset_;
  const int64_t file_bytes_;
  size_t keys_ = 0;
  Status status_;
  Place place_ = Place::kOutside;
  std::string name_;
  std::string key_;
  Fields fields_;
  std::vector<int64_t>* list_ = nullptr;
};

Status CheckTensorsFill(const Header& header, int64_t begin, int64_t end) {
  std::vector<const TensorEntry*> order;
  order.reserve(header.tensors.size());
  for (const auto& [name, tensor] : header.tensors) order.push_back(&tensor);
  std::ranges::sort(order, {},
                    [](const auto* entry) { return std::pair(entry->offset, entry->bytes); });
  for (const TensorEntry* tensor : order) {
    if (tensor->offset != begin) {
      return BadInput("'{}' begins at byte {}, but what precedes it ends at byte {}", tensor->name,
                      tensor->offset, begin);
    }
    begin += tensor->bytes;
  }
  return begin == end ? OkStatus() : BadInput("{} bytes follow the last tensor", end - begin);
}

}  // namespace

std::optional<DType> FloatingType(std::string_view type) { return FindType(kFloatingTypes, type); }

std::optional<DType> NumericType(std::string_view type) {
  const auto floating = FloatingType(type);
  return floating ? floating : FindType(kIntegerTypes, type);
}

Status CheckTensor(const std::string& name, const Shape& shape) {
  if (name.size() > kMostNameBytes) {
    return BadInput("the name '{:.40}...' has {} bytes; the limit is {}", name, name.size(),
                    kMostNameBytes);
  }
  if (name == kMetadataKey) return BadInput("the name '{}' is reserved by safetensors", name);
  try {
    if (!std::ranges::all_of(name, absl::ascii_isascii)) Json(name).dump();
  } catch (const Json::type_error&) {
    return BadInput("the name '{}' is not UTF-8", name);
  }
  if (shape.size() > kMostDimensions) {
    return BadInput("'{}' has {} dimensions; the limit is {}", name, shape.size(), kMostDimensions);
  }
  int64_t room = kMostElements;
  for (const int64_t size : shape) {
    if (size < 0) return BadInput("'{}' has no fixed shape: {}", name, ShapeText(shape));
    room /= std::max<int64_t>(size, 1);
  }
  if (room > 0) return OkStatus();
  return BadInput("'{}' has the shape {}; the limit is {} elements", name, ShapeText(shape),
                  kMostElements);
}

Status CheckTensorCount(size_t count) {
  return count <= kMostTensors ? OkStatus()
                               : BadInput("there are more than {} tensors", kMostTensors);
}

StatusOr<std::string> ReadHeaderText(const ReadableFile& file) {
  uint64_t length = 0;
  if (file.size() < kLengthBytes) return BadInput("it has only {} bytes", file.size());
  RETURN_IF_ERROR(file.ReadAt(0, std::as_writable_bytes(std::span(&length, 1))));
  if (length > kMostHeaderBytes) {
    return BadInput("it claims a header of {} bytes; the limit is {}", length, kMostHeaderBytes);
  }
  const int64_t data_offset = kLengthBytes + length;
  if (data_offset > file.size()) {
    return BadInput("it claims a header of {} bytes, but has {} in all", length, file.size());
  }
  std::string text(data_offset, '\0');
  RETURN_IF_ERROR(file.ReadAt(0, std::as_writable_bytes(std::span(text))));
  return text;
}

StatusOr<Header> ParseHeader(std::string_view text, int64_t file_bytes) {
  Header header{.checksum = Crc32c(BytesOf(text))};
  HeaderBuilder builder(header, text.size(), file_bytes);
  Json::sax_parse(text.begin() + kLengthBytes, text.end(), &builder);
  RETURN_IF_ERROR(builder.status());
  RETURN_IF_ERROR(CheckTensorsFill(header, text.size(), file_bytes));
  return header;
}

StatusOr<Header> ReadHeader(const ReadableFile& file) {
  ASSIGN_OR_RETURN(const std::string text, ReadHeaderText(file));
  return ParseHeader(text, file.size());
}

std::string EncodeHeader(const std::vector<TensorEntry>& tensors, const Metadata& metadata) {
  std::string text(kLengthBytes, '\0');
  text += fmt::format(R"({{"{}":{})", kMetadataKey, Json(metadata).dump());
  int64_t offset = 0;
  for (const TensorEntry& tensor : tensors) {
    const int64_t end =
        offset + ElementCount(tensor.shape) * SizeOf(NumericType(tensor.type).value());
    const Json entry = {
        {"dtype", tensor.type}, {"shape", tensor.shape}, {"data_offsets", {offset, end}}};
    text += fmt::format(",{}:{}", Json(tensor.name).dump(), entry.dump());
    offset = end;
  }
  text += '}';
  text.resize(RoundUp(text.size(), kAlignment), ' ');  // For readers that map the file.
  const uint64_t length = text.size() - kLengthBytes;
  std::memcpy(text.data(), &length, kLengthBytes);
  return text;
}

}  // namespace oarlock::checkpoint
