// Memory whose size each batch decides. It soon stops growing, and then nothing is allocated.
#pragma once

#include <cstddef>
#include <span>
#include <utility>
#include <vector>

#include "base/shape.h"
#include "kernels/device.h"
#include "rpc/transport.h"

namespace oarlock::trainer {

class DeviceBuffer {
 public:
  // What it held is lost. The address is never null.
  StatusOr<float*> Reserve(kernels::Device& device, size_t bytes) {
    if (memory_ == nullptr || bytes > capacity_) {
      capacity_ = bytes + bytes / 2 + kAlignment;
      ASSIGN_OR_RETURN(memory_, device.Allocate(capacity_));
    }
    return Floats(memory_);
  }

  template <typename Word>
  StatusOr<float*> Upload(kernels::Device& device, const std::vector<Word>& words) {
    ASSIGN_OR_RETURN(float* address, Reserve(device, words.size() * sizeof(Word)));
    RETURN_IF_ERROR(device.CopyFromHost(words.data(), words.size() * sizeof(Word), address));
    return address;
  }

  float* address() const { return Floats(memory_); }

 private:
  Memory memory_;
  size_t capacity_ = 0;
};

inline Status CopyToDevice(const rpc::Payload& payload, kernels::Device& device, float* address) {
  auto* target = reinterpret_cast<std::byte*>(address);
  for (const Bytes fragment : payload.fragments) {
    if (fragment.empty()) continue;
    RETURN_IF_ERROR(device.CopyFromHost(fragment.data(), fragment.size(), target));
    target += fragment.size();
  }
  return OkStatus();
}

// Space for payloads, in memory that pservers on this host read in place.
class Outbox {
 public:
  template <typename Element>
  struct Space {
    std::span<Element> elements;
    Memory owner;

    rpc::Payload PayloadOf(size_t begin, size_t end) const {
      return {{std::as_bytes(elements.subspan(begin, end - begin))}, owner};
    }
  };

  // `transport` outlives it.
  explicit Outbox(rpc::Transport& transport) : transport_(transport) {}

  // Only once the pservers have finished with all that was taken.
  void Reset() { used_ = 0; }

  // Aligned, and left alone until the next Reset. A block that is outgrown lives on in its spaces.
  template <typename Element>
  StatusOr<Space<Element>> Take(size_t count) {
    const size_t bytes = RoundUp(count * sizeof(Element) + 1, kAlignment);
    if (used_ + bytes > capacity_) {
      capacity_ = 2 * (used_ + bytes);
      ASSIGN_OR_RETURN(block_, transport_.Allocate(capacity_));
    }
    auto* start = reinterpret_cast<Element*>(block_.get() + std::exchange(used_, used_ + bytes));
    return Space<Element>{{start, count}, block_};
  }

 private:
  rpc::Transport& transport_;
  Memory block_;
  size_t capacity_ = 0;
  size_t used_ = 0;
};

}  // namespace oarlock::trainer
