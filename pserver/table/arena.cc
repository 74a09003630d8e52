#include "pserver/table/arena.h"

#include <algorithm>
#include <cstdlib>

#include "base/shape.h"

namespace oarlock::pserver {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

}  // namespace

Memory Arena::FromHeap(size_t bytes) {
  auto* block = static_cast<std::byte*>(std::calloc(bytes, 1));
  return block == nullptr ? nullptr : Memory(block, std::free);
}

Memory Arena::Allocate(size_t bytes) {
  if (bytes >= kHugePage) return AllocateHost(bytes).value_or(nullptr);
  const std::lock_guard lock(mutex_);
  total_ += bytes;
  if (total_ <= kHugePage) return FromHeap(bytes);
  if (slab_ == nullptr || used_ + bytes > slab_bytes_) {
    // Slabs grow with the table, since the kernel limits the number of mappings.
    slab_bytes_ = RoundUp(total_ / 32, kHugePage);
    slab_ = AllocateHost(slab_bytes_).value_or(nullptr);
    if (slab_ == nullptr) return nullptr;
    used_ = 0;
  }
  Memory block(slab_, slab_.get() + used_);
  used_ += RoundUp(bytes, kAlignment);
  return block;
}

}  // namespace oarlock::pserver
