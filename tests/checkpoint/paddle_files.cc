#include "tests/checkpoint/paddle_files.h"

#include <numeric>

namespace oarlock::checkpoint::paddle {
namespace {

std::string Varint(uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

std::string Field(int field, int64_t number) { return Varint(field << 3) + Varint(number); }

std::string Field(int field, const std::string& bytes) {
  return Varint(field << 3 | 2) + Varint(bytes.size()) + bytes;
}

std::string Descriptor(int type, const Shape& shape) {
  std::string bytes = Field(1, type);
  for (const int64_t size : shape) bytes += Field(2, size);
  return bytes;
}

}  // namespace

std::vector<float> Counting(int64_t count, float first) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

std::string InnerTensor(int type, const Shape& shape, const std::string& elements) {
  const std::string descriptor = Descriptor(type, shape);
  return Raw<uint32_t>({0, static_cast<uint32_t>(descriptor.size())}) + descriptor + elements;
}

std::string TensorFile(int type, const Shape& shape, const std::string& elements) {
  return Raw<uint32_t>({0}) + Raw<uint64_t>({0}) + InnerTensor(type, shape, elements);
}

std::string FloatFile(const Shape& shape, float first) {
  return TensorFile(kFloat32, shape, Raw(Counting(ElementCount(shape), first)));
}

std::string Weight(const std::string& name, const Shape& shape, int type, bool persistable) {
  return Field(3, Field(1, name) +
                      Field(2, Field(1, kDenseKind) + Field(3, Field(1, Descriptor(type, shape)))) +
                      Field(3, persistable));
}

std::string OfKind(const std::string& name, int kind) {
  return Field(3, Field(1, name) + Field(2, Field(1, kind)) + Field(3, 1));
}

std::string OpOf(const std::string& type, const std::map<std::string, std::string>& inputs,
                 const std::map<std::string, bool>& flags,
                 const std::map<std::string, float>& numbers) {
  std::string bytes = Field(3, type);
  for (const auto& [role, name] : inputs) bytes += Field(1, Field(1, role) + Field(2, name));
  for (const auto& [name, flag] : flags) bytes += Field(4, Field(1, name) + Field(10, flag));
  for (const auto& [name, number] : numbers) {
    bytes += Field(4, Field(1, name) + Varint(4 << 3 | 5) + Raw<float>({number}));
  }
  return Field(4, bytes);
}

std::string Block(const std::string& fields) {
  return Field(1, Field(1, 0) + Field(2, -1) + fields);
}

}  // namespace oarlock::checkpoint::paddle
