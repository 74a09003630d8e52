#include "checkpoint/inspect.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/dtype.h"
#include "checkpoint/integrity.h"
#include "checkpoint/safetensors.h"

namespace oarlock::checkpoint {
namespace {

using Kind = TensorDifference::Kind;

// Room for a chunk of one tensor, as stored and as float32.
struct Buffer {
  std::vector<std::byte> stored = std::vector<std::byte>(kChunkBytes);
  std::vector<float> values = std::vector<float>(kChunkBytes);
};

// Tallies the differences between the first `bytes` of two buffers.
void Tally(std::optional<DType> type, int64_t bytes, Buffer& first, Buffer& second,
           TensorDifference& difference) {
  const int64_t width = type ? SizeOf(*type) : 1;
  const int64_t count = bytes / width;
  if (type) {
    ConvertToFloat(*type, first.stored.data(), count, first.values.data());
    ConvertToFloat(*type, second.stored.data(), count, second.values.data());
  }
  double largest = difference.largest.value_or(0);
  for (int64_t i = 0; i < count; ++i) {
    // Unequal numbers have unequal bits; only the rest need a look at theirs.
    const double gap = type ? std::abs(double{first.values[i]} - second.values[i]) : 0;
    if (gap > 0 || std::memcmp(&first.stored[i * width], &second.stored[i * width], width) != 0) {
      ++difference.differing;
      largest = std::isnan(gap) ? INFINITY : std::max(largest, gap);
    }
  }
  if (type) difference.largest = largest;
}

}  // namespace

StatusOr<std::vector<std::string>> FindDamage(const Reader& reader) {
  std::vector<std::string> problems;
  Buffer buffer;
  for (const auto& [name, shape] : reader.tensors()) {
    const Encoding& encoding = reader.encoding(name);
    const bool floating = FloatingType(encoding.type).has_value();
    const int64_t total = floating ? ElementCount(shape) : encoding.bytes;
    const int64_t stride = floating ? kChunkElements : kChunkBytes;
    for (int64_t at = 0; at < total && problems.size() < kMostProblems; at += stride) {
      const size_t count = std::min(stride, total - at);
      Status read = floating ? reader.Read(name, at, {buffer.values.data(), count})
                             : reader.ReadStored(name, at, {buffer.stored.data(), count});
      if (read.ok()) continue;
      if (!absl::IsDataLoss(read)) return read;
      // A missing file fails each of its chunks in the same words.
      if (problems.empty() || problems.back() != MessageOf(read)) {
        problems.push_back(MessageOf(read));
      }
    }
  }
  return problems;
}

std::string FormText(const Reader& reader, const std::string& tensor) {
  return fmt::format("{} {}", reader.encoding(tensor).type, ShapeText(reader.tensors().at(tensor)));
}

StatusOr<std::vector<TensorDifference>> CompareTensors(const Reader& first, const Reader& second) {
  std::vector<TensorDifference> differences;
  Buffer a;
  Buffer b;
  for (const auto& [name, shape] : first.tensors()) {
    if (!second.tensors().contains(name)) {
      differences.push_back({name, Kind::kOnlyInFirst});
      continue;
    }
    const auto& [type, bytes] = first.encoding(name);
    if (FormText(first, name) != FormText(second, name) || bytes != second.encoding(name).bytes) {
      differences.push_back({name, Kind::kForm});
      continue;
    }
    TensorDifference difference{name, Kind::kValues};
    for (int64_t at = 0; at < bytes; at += kChunkBytes) {
      const size_t count = std::min(kChunkBytes, bytes - at);
      RETURN_IF_ERROR(first.ReadStored(name, at, {a.stored.data(), count}));
      RETURN_IF_ERROR(second.ReadStored(name, at, {b.stored.data(), count}));
      if (std::memcmp(a.stored.data(), b.stored.data(), count) != 0) {
        Tally(NumericType(type), count, a, b, difference);
      }
    }
    if (difference.differing > 0) differences.push_back(std::move(difference));
  }
  for (const auto& [name, shape] : second.tensors()) {
    if (!first.tensors().contains(name)) differences.push_back({name, Kind::kOnlyInSecond});
  }
  std::ranges::sort(differences, {}, &TensorDifference::name);
  return differences;
}

}  // namespace oarlock::checkpoint
