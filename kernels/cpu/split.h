#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>

namespace oarlock::kernels {

// Items [begin, end): one thread's share of a loop.
struct Share {
  int64_t size() const { return end - begin; }

  int64_t begin;
  int64_t end;
  int number;
};

// A loop cut into shares by its sizes and the planned threads alone, so that no result depends on
// how many threads OpenMP grants, or on which of them takes a share.
class Split {
 public:
  // An item touches about `floats_each` floats. Small loops stay on one thread.
  Split(int threads, int64_t items, int64_t floats_each = 1);

  int shares() const { return shares_; }

  // Returns when `body` has run on every share. None is empty.
  void Run(absl::FunctionRef<void(Share)> body) const;

 private:
  int64_t items_;
  int shares_;
};

}  // namespace oarlock::kernels
