#pragma once

#include <cstddef>
#include <memory>

#include "base/status.h"

namespace oarlock {

// Every tensor that Oarlock lays out starts at a multiple of this many bytes.
inline constexpr size_t kAlignment = 64;

// A block of memory, on the host or a device, that lives until its last owner lets go.
using Memory = std::shared_ptr<std::byte>;

// Zeroed and page-aligned, on huge pages where the kernel grants them. Meant for long-lived blocks.
StatusOr<Memory> AllocateHost(size_t bytes);

// Has the kernel find pages for untouched memory now, so that its first use does not wait for them.
void Populate(const Memory& memory, size_t bytes);

inline float* Floats(const Memory& memory) { return reinterpret_cast<float*>(memory.get()); }

}  // namespace oarlock
