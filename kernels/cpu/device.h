#pragma once

#include <memory>
#include <string_view>

#include "kernels/device.h"

namespace oarlock::kernels {

// `reason`, unless it is empty, says in the description why the CPU was chosen.
std::unique_ptr<Device> MakeCpuDevice(std::string_view reason);

}  // namespace oarlock::kernels
