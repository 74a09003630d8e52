// The entry point of liboarlock_cuda.so. This header needs no CUDA toolkit.
#pragma once

#include <memory>

#include "base/status.h"
#include "kernels/device.h"

// Opens the GPU numbered `ordinal`, modulo their number. Where there is no usable one, `device`
// gets a status with the reason. The module must stay loaded until the process ends.
extern "C" __attribute__((visibility("default"))) void OarlockOpenCudaDevice(
    int ordinal, oarlock::StatusOr<std::unique_ptr<oarlock::kernels::Device>>* device);
