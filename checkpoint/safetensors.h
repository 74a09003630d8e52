// The safetensors container: an 8-byte length, a JSON header of that length, and the tensors' bytes
// end to end. Every refusal here is bad input.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "base/shape.h"
#include "base/status.h"
#include "base/storage.h"

namespace oarlock::checkpoint {

inline constexpr int64_t kLengthBytes = sizeof(uint64_t);
inline constexpr int64_t kMostHeaderBytes = 100'000'000;  // The container's own limit.
inline constexpr size_t kMostTensors = size_t{1} << 18;
inline constexpr size_t kMostMetadataKeys = size_t{1} << 18;
inline constexpr size_t kMostNameBytes = 4096;
inline constexpr size_t kMostDimensions = 32;
inline constexpr int64_t kMostElements = int64_t{1} << 48;

inline constexpr char kFloat32Type[] = "F32";
inline constexpr char kInt64Type[] = "I64";

// Ids are 64 bits, whether or not they are called signed.
inline bool HoldsIds(std::string_view type) { return type == kInt64Type || type == "U64"; }

// None for types that Oarlock has no arithmetic for, such as "BOOL" and "F8_E4M3".
std::optional<DType> NumericType(std::string_view type);
// None for integers too.
std::optional<DType> FloatingType(std::string_view type);

// Whether a header can hold this name and shape, within the limits above.
Status CheckTensor(const std::string& name, const Shape& shape);
Status CheckTensorCount(size_t count);

struct TensorEntry {
  std::string name;
  std::string type;
  Shape shape;
  // From the start of the file.
  int64_t offset = 0;
  int64_t bytes = 0;
};

using Metadata = std::map<std::string, std::string>;

struct Header {
  std::map<std::string, TensorEntry> tensors;
  Metadata metadata;
  // The CRC32C of all that precedes the first tensor.
  uint32_t checksum = 0;
};

// Refuses a header unless its tensors have the sizes that their shapes imply and fill the rest of
// the file exactly. Its own messages leave the path to the caller.
StatusOr<Header> ReadHeader(const ReadableFile& file);
// Its two halves. The text is all that precedes the first tensor, the length too.
StatusOr<std::string> ReadHeaderText(const ReadableFile& file);
StatusOr<Header> ParseHeader(std::string_view text, int64_t file_bytes);

// All that precedes the bytes of these tensors, which are to follow in this order. Each has a
// numeric type and has passed CheckTensor; their offsets and sizes are worked out here. The
// metadata comes first, in the order of its keys, with no spaces.
std::string EncodeHeader(const std::vector<TensorEntry>& tensors, const Metadata& metadata);

}  // namespace oarlock::checkpoint
