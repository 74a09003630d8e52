// The descriptors that cuDNN's graph API is made of.
#pragma once

#include <cudnn_graph.h>

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <vector>

#include "base/status.h"

namespace oarlock::kernels::cuda {

// A finalized descriptor. Copies share it. It keeps alive those that it was made from, since cuDNN
// may only point to them.
class CudnnDescriptor {
 public:
  using Kind = cudnnBackendDescriptorType_t;
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  // Borrows its value.
  struct Attribute {
    template <typename Value>
    Attribute(Name name, Type type, const Value* values, int64_t count = 1)
        : name(name), type(type), values(static_cast<const void*>(values)), count(count) {}
    Attribute(Name name, std::span<const int64_t> integers)
        : Attribute(name, CUDNN_TYPE_INT64, integers.data(), std::ssize(integers)) {}
    Attribute(Name name, const CudnnDescriptor& part);

    Name name;
    Type type;
    const void* values;
    int64_t count;
    const CudnnDescriptor* part = nullptr;
  };

  static StatusOr<CudnnDescriptor> Make(Kind kind, std::initializer_list<Attribute> attributes);

  // Reads up to `most` values, and returns their number; or, if `most` is 0, how many there are.
  StatusOr<int64_t> Get(Name name, Type type, int64_t most, void* values) const;
  // Reads up to `most` descriptors.
  StatusOr<std::vector<CudnnDescriptor>> GetParts(Name name, Kind kind, int64_t most) const;

  cudnnBackendDescriptor_t get() const;

 private:
  struct State;

  CudnnDescriptor() = default;
  static StatusOr<CudnnDescriptor> Create(Kind kind);

  std::shared_ptr<State> state_;
};

}  // namespace oarlock::kernels::cuda
