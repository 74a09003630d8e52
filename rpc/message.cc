#include "rpc/message.h"

#include <algorithm>
#include <cstdint>

namespace oarlock::rpc {

size_t Payload::size() const {
  size_t total = 0;
  for (const Bytes fragment : fragments) total += fragment.size();
  return total;
}

void Payload::CopyTo(void* target) const {
  auto* next = static_cast<std::byte*>(target);
  for (const Bytes fragment : fragments) next = std::copy(fragment.begin(), fragment.end(), next);
}

const float* Payload::floats() const {
  if (fragments.size() != 1) return nullptr;
  const std::byte* start = fragments.front().data();
  if (reinterpret_cast<uintptr_t>(start) % alignof(float) != 0) return nullptr;
  return reinterpret_cast<const float*>(start);
}

}  // namespace oarlock::rpc
