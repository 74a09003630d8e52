#include "kernels/cuda/runtime.h"

#include <array>

namespace oarlock::kernels::cuda {

Status Check(cudaError_t result, std::string_view what) {
  if (result == cudaSuccess) return OkStatus();
  // The runtime remembers the error, and the next launch would be blamed for it.
  cudaGetLastError();
  return Error(
      result == cudaErrorMemoryAllocation ? StatusCode::kResourceExhausted : StatusCode::kInternal,
      "{}: {}", what, cudaGetErrorString(result));
}

Status Check(cublasStatus_t result, std::string_view what) {
  if (result == CUBLAS_STATUS_SUCCESS) return OkStatus();
  return Error(StatusCode::kInternal, "{}: {}", what, cublasLtGetStatusString(result));
}

Status Check(cudnnStatus_t result, std::string_view what) {
  if (result == CUDNN_STATUS_SUCCESS) return OkStatus();
  std::array<char, 512> detail = {};
  cudnnGetLastErrorString(detail.data(), detail.size() - 1);
  return Error(StatusCode::kInternal, "{}: {} {}", what, cudnnGetErrorString(result),
               detail.data());
}

}  // namespace oarlock::kernels::cuda
