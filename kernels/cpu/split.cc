#include "kernels/cpu/split.h"

#include <algorithm>

namespace oarlock::kernels {
namespace {

// Less work than this takes no longer than waking a thread.
constexpr int64_t kLeastFloatsInShare = 1 << 14;

}  // namespace

Split::Split(int threads, int64_t items, int64_t floats_each)
    : items_(items),
      shares_(std::clamp<int64_t>(items * floats_each / kLeastFloatsInShare, 1,
                                  std::min<int64_t>(threads, items))) {}

void Split::Run(absl::FunctionRef<void(Share)> body) const {
  if (shares_ == 1) return body({0, items_, 0});
  // Always the whole team: GNU OpenMP ends the threads that a smaller one leaves out.
#pragma omp parallel for schedule(static, 1)
  for (int number = 0; number < shares_; ++number) {
    body({items_ * number / shares_, items_ * (number + 1) / shares_, number});
  }
}

}  // namespace oarlock::kernels
