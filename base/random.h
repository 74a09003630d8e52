// Counter-based random numbers: any value is a pure function of its stream and its position, the
// same on a CPU and a GPU. CUDA code includes this header, so it stays C++17.
#pragma once

#include <Random123/philox.h>

#include <cstdint>
#include <string_view>

#ifdef __CUDACC__
#define OARLOCK_HOST_DEVICE __host__ __device__
#else
#define OARLOCK_HOST_DEVICE
#endif

namespace oarlock {

// The key of the stream that serves one purpose in a job, such as "init/fc1.weight".
uint64_t StreamKey(uint64_t seed, std::string_view purpose);

using RandomWords = r123::Philox4x32::ctr_type;

// Four words of Philox4x32-10. The counter is (low, high), least significant word first.
OARLOCK_HOST_DEVICE inline RandomWords Random(uint64_t key, uint64_t high, uint64_t low) {
  const auto lower = [](uint64_t value) { return static_cast<uint32_t>(value); };
  return r123::Philox4x32()({{lower(low), lower(low >> 32), lower(high), lower(high >> 32)}},
                            {{lower(key), lower(key >> 32)}});
}

// In [0, 1).
OARLOCK_HOST_DEVICE inline float UnitFloat(uint32_t word) {
  return static_cast<float>(word >> 8) * 0x1p-24F;
}

// Positions [first, first + count) of a stream: uniform in [-scale, scale), or normal with
// deviation `scale`.
void FillUniform(uint64_t key, int64_t first, int64_t count, float scale, float* values);
void FillNormal(uint64_t key, int64_t first, int64_t count, float scale, float* values);

}  // namespace oarlock
