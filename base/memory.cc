#include "base/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>

#include "base/shape.h"

namespace oarlock {

StatusOr<Memory> AllocateHost(size_t bytes) {
  constexpr size_t kHugePage = size_t{2} << 20;
  const bool huge = bytes >= kHugePage / 2;
  const size_t length = huge ? RoundUp(bytes, kHugePage) + kHugePage : std::max<size_t>(bytes, 1);
  void* mapping = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return SystemError(fmt::format("allocating {} bytes", bytes));
  auto* start = static_cast<std::byte*>(mapping);
  if (huge) {
    start += -reinterpret_cast<uintptr_t>(mapping) % kHugePage;
    madvise(start, length - kHugePage, MADV_HUGEPAGE);
  }
  return Memory(start, [mapping, length](std::byte*) { munmap(mapping, length); });
}

void Populate(const Memory& memory, size_t bytes) {
  const size_t page = getpagesize();
  for (size_t offset = 0; offset < bytes; offset += page) {
    static_cast<volatile std::byte*>(memory.get())[offset] = std::byte{0};
  }
}

}  // namespace oarlock
