#include "data/array_header.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <map>

namespace oarlock::data {
namespace {

constexpr int64_t kMostAxes = 32;

StatusOr<std::string> ReadHeaderBytes(InputStream& stream, size_t count) {
  std::string bytes;
  ASSIGN_OR_RETURN(const bool whole, stream.Append(count, bytes));
  if (whole) return bytes;
  return BadInput("{}: is cut short at byte {}, inside its header", stream.path(),
                  stream.position());
}

int64_t BigEndian(std::string_view bytes) {
  int64_t value = 0;
  for (const unsigned char byte : bytes) value = value << 8 | byte;
  return value;
}

StatusOr<ArrayHeader> ReadIdxHeader(InputStream& stream) {
  static const std::map<char, DType> types = {
      {0x08, DType::kUint8}, {0x09, DType::kInt8},    {0x0B, DType::kInt16},
      {0x0C, DType::kInt32}, {0x0D, DType::kFloat32}, {0x0E, DType::kFloat64},
  };
  ASSIGN_OR_RETURN(const std::string magic, ReadHeaderBytes(stream, 4));
  const int64_t axes = BigEndian(magic.substr(3));
  if (magic[0] != 0 || magic[1] != 0 || !types.contains(magic[2]) || axes < 1 || axes > kMostAxes) {
    return BadInput("{}: is not an idx file: it starts with \"{}\"", stream.path(),
                    absl::CHexEscape(magic));
  }
  ASSIGN_OR_RETURN(const std::string sizes, ReadHeaderBytes(stream, 4 * axes));
  ArrayHeader header{types.at(magic[2]), true, false, BigEndian(sizes.substr(0, 4))};
  if (axes == 3) header.row_shape.push_back(1);  // Images of one channel.
  for (int i = 1; i < axes; ++i) header.row_shape.push_back(BigEndian(sizes.substr(4 * i, 4)));
  return header;
}

// What follows a key of the Python dictionary in an npy header.
absl::string_view ValueOf(const std::string& dictionary, const std::string& key) {
  const size_t colon = dictionary.find(':', dictionary.find(key));
  if (colon == std::string::npos) return "";
  return absl::StripLeadingAsciiWhitespace(absl::string_view(dictionary).substr(colon + 1));
}

// "(60000, 28, 28), }". Empty if it is malformed.
Shape ParseTuple(absl::string_view text) {
  if (!absl::ConsumePrefix(&text, "(")) return {};
  Shape shape;
  for (const absl::string_view item :
       absl::StrSplit(text.substr(0, text.find(')')), ',', absl::SkipWhitespace())) {
    // Python 2 wrote long integers as "3L".
    if (!absl::SimpleAtoi(absl::StripSuffix(item, "L"), &shape.emplace_back()) ||
        shape.back() < 0) {
      return {};
    }
  }
  return shape;
}

StatusOr<std::string> ReadNpyDictionary(InputStream& stream) {
  constexpr int64_t kMostHeaderBytes = 1 << 20;
  ASSIGN_OR_RETURN(const std::string magic, ReadHeaderBytes(stream, 8));
  if (!magic.starts_with("\x93NUMPY")) {
    return BadInput("{}: is not an npy file{}", stream.path(),
                    magic.starts_with("PK") ? "; unzip an npz archive to get its npy files" : "");
  }
  const int64_t version = BigEndian(magic.substr(6, 1));
  if (version < 1 || version > 3) {
    return BadInput("{}: has npy version {}; versions 1 to 3 are read", stream.path(), version);
  }
  ASSIGN_OR_RETURN(std::string length, ReadHeaderBytes(stream, version == 1 ? 2 : 4));
  std::ranges::reverse(length);
  if (BigEndian(length) > kMostHeaderBytes) {
    return BadInput("{}: its header has {} bytes; the limit is {}", stream.path(),
                    BigEndian(length), kMostHeaderBytes);
  }
  return ReadHeaderBytes(stream, BigEndian(length));
}

StatusOr<ArrayHeader> ReadNpyHeader(InputStream& stream) {
  static const std::map<std::string, DType> types = {
      {"f2", DType::kFloat16}, {"f4", DType::kFloat32}, {"f8", DType::kFloat64},
      {"i1", DType::kInt8},    {"i2", DType::kInt16},   {"i4", DType::kInt32},
      {"i8", DType::kInt64},   {"u1", DType::kUint8},   {"u2", DType::kUint16},
      {"u4", DType::kUint32},  {"u8", DType::kUint64},  {"b1", DType::kUint8},
  };
  ASSIGN_OR_RETURN(std::string dictionary, ReadNpyDictionary(stream));
  std::ranges::replace(dictionary, '"', '\'');
  const absl::string_view descr = ValueOf(dictionary, "'descr'");
  const absl::string_view order = ValueOf(dictionary, "'fortran_order'");
  const Shape shape = ParseTuple(ValueOf(dictionary, "'shape'"));
  const bool fortran_order = absl::StartsWith(order, "True");
  if (descr.size() < 2 || shape.empty() || shape.size() > kMostAxes ||
      (!fortran_order && !absl::StartsWith(order, "False"))) {
    return BadInput("{}: its header does not describe an array with 1 to {} axes", stream.path(),
                    kMostAxes);
  }
  const bool quoted = descr[0] == '\'';
  const std::string type(descr.substr(1, descr.find('\'', 1) - 1));
  const auto found = types.find(type.substr(std::min(type.find_first_not_of("<>|="), type.size())));
  if (!quoted || found == types.end()) {
    return BadInput("{}: holds {}, not plain numbers; save it with .astype('float32')",
                    stream.path(),
                    quoted ? "the type '" + absl::CHexEscape(type.substr(0, 20)) + "'" : "records");
  }
  return ArrayHeader{found->second, type[0] == '>', fortran_order && shape.size() > 1, shape[0],
                     Shape(shape.begin() + 1, shape.end())};
}

}  // namespace

StatusOr<ArrayHeader> ReadArrayHeader(proto::Data::Format format, InputStream& stream) {
  if (format == proto::Data::IDX) return ReadIdxHeader(stream);
  if (format == proto::Data::NPY) return ReadNpyHeader(stream);
  OARLOCK_CHECK(format == proto::Data::CIFAR);
  return ArrayHeader{.row_shape = {1 + 3 * 32 * 32}};
}

}  // namespace oarlock::data
