// A GPU as a Device.
#include "kernels/cuda/module.h"

#include <algorithm>
#include <memory>
#include <string>
#include <utility>

#include "kernels/cuda/elementwise.h"
#include "kernels/cuda/runtime.h"

namespace oarlock::kernels::cuda {
namespace {

// The current GPU belongs to a thread, and a device may be opened on one and used on another, or
// share a thread with another device. So every entry selects its own.
Status Select(int gpu) { return OARLOCK_CUDA_CALL(cudaSetDevice, gpu); }

Status CheckLaunches() { return Check(cudaGetLastError(), "launching a kernel"); }

class CudaKernel final : public Kernel {
 public:
  CudaKernel(std::string name, Plan plan, int gpu, cudaStream_t stream)
      : name_(std::move(name)), plan_(std::move(plan)), gpu_(gpu), stream_(stream) {}

  size_t workspace_bytes() const override {
    return plan_.workspace_bytes == 0 ? 0
                                      : plan_.workspace_bytes + kWorkspaceAlignment - kAlignment;
  }

  Status Run(const KernelArguments& arguments) override {
    return WithContext(Queue(arguments), name_);
  }

 private:
  Status Queue(KernelArguments arguments) const {
    if (plan_.workspace_bytes != 0) {
      arguments.workspace +=
          -reinterpret_cast<uintptr_t>(arguments.workspace) % kWorkspaceAlignment;
    }
    RETURN_IF_ERROR(Select(gpu_));
    RETURN_IF_ERROR(plan_.run(arguments, stream_));
    return CheckLaunches();
  }

  std::string name_;
  Plan plan_;
  int gpu_;
  cudaStream_t stream_;
};

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int gpu) : gpu_(gpu) {
    for (const auto family : {ConvolutionPlans, MatmulPlans, OwnPlans}) plans_.merge(family());
  }

  Status Open() {
    RETURN_IF_ERROR(Select(gpu_));
    cudaDeviceProp properties = {};
    RETURN_IF_ERROR(OARLOCK_CUDA_CALL(cudaGetDeviceProperties, &properties, gpu_));
    info_ = {"cuda", fmt::format("sm_{}{}", properties.major, properties.minor)};
    const size_t version = cudnnGetVersion();
    info_.description = fmt::format("GPU {} ({}, {}, cuDNN {}.{})", gpu_, properties.name,
                                    info_.instruction_set, version / 10000, version / 100 % 100);
    return WithContext(Start(), info_.description);
  }

  DeviceInfo info() const override { return info_; }
  bool uses_host_memory() const override { return false; }
  void SetThreads(int /*threads*/) override {}

  // Zeroed, like host memory.
  StatusOr<Memory> Allocate(size_t bytes) override {
    RETURN_IF_ERROR(Select(gpu_));
    void* address = nullptr;
    RETURN_IF_ERROR(Check(cudaMalloc(&address, std::max<size_t>(bytes, 1)),
                          fmt::format("allocating {} bytes on GPU {}", bytes, gpu_)));
    // cudaFree waits for the work that may still use the block.
    Memory memory(static_cast<std::byte*>(address), cudaFree);
    RETURN_IF_ERROR(OARLOCK_CUDA_CALL(cudaMemsetAsync, address, 0, bytes, stream_.get()));
    return memory;
  }

  Status CopyFromHost(const void* source, size_t bytes, void* target) override {
    return Copy(source, bytes, target, cudaMemcpyHostToDevice);
  }

  Status CopyToHost(const void* source, size_t bytes, void* target) override {
    return Copy(source, bytes, target, cudaMemcpyDeviceToHost);
  }

  StatusOr<std::unique_ptr<Kernel>> MakeKernel(const KernelSpec& spec) override {
    const auto entry = plans_.find(spec.type);
    if (entry == plans_.end()) {
      return Error(StatusCode::kUnimplemented, "op '{}' has no CUDA kernel", spec.type);
    }
    std::string name = fmt::format("op '{}' on GPU {}", spec.type, gpu_);
    for (const Shape& input : spec.inputs) name += ", " + ShapeText(input);
    RETURN_IF_ERROR(Select(gpu_));
    StatusOr<Plan> plan = entry->second(spec, {blas_.get(), dnn_.get()});
    if (!plan.ok()) return WithContext(plan.status(), name);
    return std::make_unique<CudaKernel>(std::move(name), *std::move(plan), gpu_, stream_.get());
  }

 private:
  Status Start() {
    ASSIGN_OR_RETURN(stream_, Own(cudaStreamDestroy, "cudaStreamCreateWithFlags", [](auto* stream) {
                       return cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking);
                     }));
    // A GPU for which this build has no code fails here, while `auto` can still pass it over.
    ASSIGN_OR_RETURN(const Memory trial, Allocate(sizeof(float)));
    Fill(1, 0, Floats(trial), stream_.get());
    RETURN_IF_ERROR(CheckLaunches());
    ASSIGN_OR_RETURN(blas_, Own(cublasLtDestroy, "cublasLtCreate", cublasLtCreate));
    ASSIGN_OR_RETURN(dnn_, Own(cudnnDestroy, "cudnnCreate", cudnnCreate));
    return OARLOCK_CUDA_CALL(cudnnSetStream, dnn_.get(), stream_.get());
  }

  // Waits in either direction: a copy from pinned memory would return before it had read it.
  Status Copy(const void* source, size_t bytes, void* target, cudaMemcpyKind kind) {
    RETURN_IF_ERROR(Select(gpu_));
    RETURN_IF_ERROR(OARLOCK_CUDA_CALL(cudaMemcpyAsync, target, source, bytes, kind, stream_.get()));
    return Check(cudaStreamSynchronize(stream_.get()), "waiting for the GPU");
  }

  int gpu_;
  DeviceInfo info_;
  PlanTable plans_;
  Owned<cudaStream_t> stream_;
  Owned<cublasLtHandle_t> blas_;
  Owned<cudnnHandle_t> dnn_;
};

StatusOr<std::unique_ptr<Device>> OpenGpu(int ordinal) {
  OARLOCK_CHECK(ordinal >= 0);
  int gpus = 0;
  const cudaError_t counted = cudaGetDeviceCount(&gpus);
  RETURN_IF_ERROR(
      Check(counted == cudaSuccess && gpus == 0 ? cudaErrorNoDevice : counted,
            fmt::format("CUDA {}.{}", CUDART_VERSION / 1000, CUDART_VERSION / 10 % 100)));
  auto device = std::make_unique<CudaDevice>(ordinal % gpus);
  RETURN_IF_ERROR(device->Open());
  return device;
}

}  // namespace
}  // namespace oarlock::kernels::cuda

void OarlockOpenCudaDevice(int ordinal,
                           oarlock::StatusOr<std::unique_ptr<oarlock::kernels::Device>>* device) {
  *device = oarlock::kernels::cuda::OpenGpu(ordinal);
}
