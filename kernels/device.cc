#include "kernels/device.h"

#include <dlfcn.h>

#include <filesystem>

#include "kernels/cpu/device.h"
#include "kernels/cuda/module.h"

namespace oarlock::kernels {
namespace {

// Neither library is ever closed: kernels' code, and the driver's threads, live in them.
StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal) {
  // The module maps hundreds of megabytes of NVIDIA's libraries, so ask for the driver first.
  if (dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) {
    return BadInput("no NVIDIA driver is installed ({})", dlerror());
  }
  std::error_code error;
  const auto program = std::filesystem::read_symlink("/proc/self/exe", error);
  const auto path = program.parent_path().parent_path() / "lib" / "liboarlock_cuda.so";
  void* module = dlopen(path.c_str(), RTLD_NOW);
  void* entry = module == nullptr ? nullptr : dlsym(module, "OarlockOpenCudaDevice");
  if (entry == nullptr) {
    return BadInput("the CUDA module, which needs the CUDA toolkit and cuDNN, did not load ({})",
                    dlerror());
  }
  StatusOr<std::unique_ptr<Device>> device;
  reinterpret_cast<decltype(&OarlockOpenCudaDevice)>(entry)(ordinal, &device);
  return device;
}

}  // namespace

StatusOr<std::unique_ptr<Device>> OpenDevice(DeviceChoice choice, int ordinal) {
  if (choice == DeviceChoice::kCpu) return MakeCpuDevice("");
  StatusOr<std::unique_ptr<Device>> gpu = OpenCudaDevice(ordinal);
  if (gpu.ok()) return gpu;
  const std::string reason = MessageOf(gpu.status());
  if (choice == DeviceChoice::kAuto) return MakeCpuDevice("there is no usable GPU: " + reason);
  return BadInput("device 'cuda' has no usable GPU: {}; use --device cpu or auto", reason);
}

}  // namespace oarlock::kernels
