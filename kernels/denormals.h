#pragma once

#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace oarlock::kernels {

// While one lives, this thread reads and writes denormals as zero. They cost up to a hundred times
// as much as other numbers, and a momentum whose gradient is zero decays into them and stays.
// The compiler may move arithmetic that it can see across either end: guard a call.
class FlushDenormals {
 public:
  FlushDenormals() : saved_(Mode()) { SetMode(saved_ | kFlush); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals() { SetMode(saved_); }

  static void ForTheRestOfThisThread() { SetMode(Mode() | kFlush); }

 private:
#if defined(__x86_64__)
  static constexpr uint32_t kFlush = 0x8040;  // MXCSR's FTZ and DAZ.
  static uint32_t Mode() { return _mm_getcsr(); }
  static void SetMode(uint32_t mode) { _mm_setcsr(mode); }
#else
  static constexpr uint32_t kFlush = 1U << 24;  // AArch64's FPCR.FZ.
  static uint32_t Mode() { return __builtin_aarch64_get_fpcr(); }
  static void SetMode(uint32_t mode) { __builtin_aarch64_set_fpcr(mode); }
#endif

  uint32_t saved_;
};

}  // namespace oarlock::kernels
