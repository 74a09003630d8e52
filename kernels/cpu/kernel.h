// What a CPU kernel is made of. Each file ends in a table of the ops that it implements.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "kernels/device.h"

namespace oarlock::kernels {

// An op made ready for its sizes. It is planned and run with denormals flushed and OpenMP set to
// its threads, and may throw oneDNN's errors.
struct Plan {
  std::function<void(const KernelArguments&)> run;
  size_t workspace_bytes = 0;
};

struct KernelEntry {
  std::string_view type;
  Plan (*plan)(const KernelSpec& spec, int threads);
};
using KernelTable = std::vector<KernelEntry>;

}  // namespace oarlock::kernels
