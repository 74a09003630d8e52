#include "kernels/cuda/cudnn_descriptor.h"

#include <algorithm>

#include "kernels/cuda/runtime.h"

namespace oarlock::kernels::cuda {

struct CudnnDescriptor::State {
  ~State() {
    if (descriptor != nullptr) cudnnBackendDestroyDescriptor(descriptor);
  }

  cudnnBackendDescriptor_t descriptor = nullptr;
  std::vector<CudnnDescriptor> needed;
};

CudnnDescriptor::Attribute::Attribute(Name name, const CudnnDescriptor& part)
    : Attribute(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, &part.state_->descriptor) {
  this->part = &part;
}

StatusOr<CudnnDescriptor> CudnnDescriptor::Create(Kind kind) {
  CudnnDescriptor made;
  made.state_ = std::make_shared<State>();
  RETURN_IF_ERROR(OARLOCK_CUDA_CALL(cudnnBackendCreateDescriptor, kind, &made.state_->descriptor));
  return made;
}

StatusOr<CudnnDescriptor> CudnnDescriptor::Make(Kind kind,
                                                std::initializer_list<Attribute> attributes) {
  ASSIGN_OR_RETURN(CudnnDescriptor made, Create(kind));
  for (const Attribute& attribute : attributes) {
    RETURN_IF_ERROR(OARLOCK_CUDA_CALL(cudnnBackendSetAttribute, made.get(), attribute.name,
                                      attribute.type, attribute.count, attribute.values));
    if (attribute.part != nullptr) made.state_->needed.push_back(*attribute.part);
  }
  RETURN_IF_ERROR(OARLOCK_CUDA_CALL(cudnnBackendFinalize, made.get()));
  return made;
}

StatusOr<int64_t> CudnnDescriptor::Get(Name name, Type type, int64_t most, void* values) const {
  int64_t count = 0;
  RETURN_IF_ERROR(
      OARLOCK_CUDA_CALL(cudnnBackendGetAttribute, get(), name, type, most, &count, values));
  return most == 0 ? count : std::min(count, most);
}

StatusOr<std::vector<CudnnDescriptor>> CudnnDescriptor::GetParts(Name name, Kind kind,
                                                                 int64_t most) const {
  std::vector<CudnnDescriptor> parts;
  if (most == 0) return parts;
  // cuDNN fills descriptors that the caller has created.
  std::vector<cudnnBackendDescriptor_t> blanks;
  for (int64_t i = 0; i < most; ++i) {
    ASSIGN_OR_RETURN(CudnnDescriptor part, Create(kind));
    part.state_->needed.push_back(*this);
    blanks.push_back(part.get());
    parts.push_back(std::move(part));
  }
  ASSIGN_OR_RETURN(const int64_t count, Get(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most,
                                            static_cast<void*>(blanks.data())));
  parts.erase(parts.begin() + count, parts.end());
  return parts;
}

cudnnBackendDescriptor_t CudnnDescriptor::get() const { return state_->descriptor; }

}  // namespace oarlock::kernels::cuda
