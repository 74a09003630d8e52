#include "rpc/shared_memory.h"

#include <fcntl.h>
#include <linux/mman.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <filesystem>
#include <random>
#include <string>
#include <utility>

#include "base/shape.h"

namespace oarlock::rpc {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;

std::string RegionName(uint64_t nonce, uint64_t id) {
  return fmt::format("oarlock-{:016x}-{}", nonce, id);
}

// Aligned so that the kernel can map huge pages whole.
StatusOr<Memory> Map(const Descriptor& file, size_t size, int protection) {
  const size_t length = size + kHugePage;
  void* range = mmap(nullptr, length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (range == MAP_FAILED) return SystemError("mapping shared memory");
  Memory memory(static_cast<std::byte*>(range) + -reinterpret_cast<uintptr_t>(range) % kHugePage,
                [range, length](std::byte*) { munmap(range, length); });
  if (mmap(memory.get(), size, protection, MAP_SHARED | MAP_FIXED, file.get(), 0) == MAP_FAILED) {
    return SystemError("mapping shared memory");
  }
  return memory;
}

// Most systems give shared memory no huge pages when it is touched, but Linux 6.1 and later give
// them on request, to ranges that already hold a page. That is several times cheaper than faulting
// in small pages, in this process and in each peer.
void RequestHugePages(std::byte* start, size_t size) {
  const size_t whole = size - size % kHugePage;
  for (size_t offset = 0; offset < whole; offset += kHugePage) start[offset] = std::byte{0};
  if (whole > 0) madvise(start, whole, MADV_COLLAPSE);
}

// The kernel accepts any size for a memory file, and kills a process later.
Status CheckFits(size_t bytes) {
  struct sysinfo host{};
  sysinfo(&host);
  const uint64_t most = (uint64_t{host.totalram} + host.totalswap) * host.mem_unit;
  if (bytes <= most) return OkStatus();
  return Error(StatusCode::kResourceExhausted, "allocating {} bytes: this host has only {}", bytes,
               most);
}

uint64_t RandomNonce() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

}  // namespace

SharedMemory::SharedMemory() : nonce_(RandomNonce()) {}

StatusOr<std::shared_ptr<const Region>> SharedMemory::Allocate(size_t bytes) {
  RETURN_IF_ERROR(CheckFits(bytes));
  const size_t size = RoundUp(std::max<size_t>(bytes, 1), getpagesize());
  std::unique_lock lock(mutex_);
  const uint64_t id = ++last_id_;
  lock.unlock();

  Descriptor file(memfd_create(RegionName(nonce_, id).c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!file.valid() || fchmod(file.get(), 0400) != 0 || ftruncate(file.get(), size) != 0 ||
      fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    return SystemError(fmt::format("allocating {} bytes of shared memory", bytes));
  }
  ASSIGN_OR_RETURN(Memory memory, Map(file, size, PROT_READ | PROT_WRITE));
  RequestHugePages(memory.get(), size);

  std::shared_ptr<const Region> region(new Region{id, std::move(file), std::move(memory), size},
                                       [self = shared_from_this()](const Region* freed) {
                                         self->Forget(*freed);
                                         delete freed;
                                       });
  lock.lock();
  regions_[region->memory.get() + size] = region;
  return region;
}

std::shared_ptr<const Region> SharedMemory::Find(const Payload& payload) {
  if (payload.fragments.size() != 1 || payload.fragments[0].empty()) return nullptr;
  const Bytes bytes = payload.fragments[0];
  std::shared_ptr<const Region> region;  // Its last owner must let go outside the lock.
  {
    const std::lock_guard lock(mutex_);
    const auto found = regions_.lower_bound(bytes.data() + bytes.size());
    if (found != regions_.end()) region = found->second.lock();
  }
  return region && std::less_equal<>()(region->memory.get(), bytes.data()) ? region : nullptr;
}

void SharedMemory::OnFree(std::function<void(uint64_t)> listener) {
  const std::lock_guard lock(mutex_);
  on_free_ = std::move(listener);
}

void SharedMemory::Forget(const Region& region) {
  const std::lock_guard lock(mutex_);
  regions_.erase(region.memory.get() + region.size);
  if (on_free_) on_free_(region.id);
}

StatusOr<Payload> MapPeerRegion(const RegionPlace& place) {
  // In another container that process id is a stranger's, and its descriptor may be a pipe or a
  // device. O_PATH pins the file without opening it, until its name has been checked.
  const std::string path = fmt::format("/proc/{}/fd/{}", place.process_id, place.descriptor);
  const Descriptor pinned(open(path.c_str(), O_PATH | O_CLOEXEC));
  if (!pinned.valid()) return SystemError(fmt::format("opening shared memory at {}", path));
  const std::string own_path = fmt::format("/proc/self/fd/{}", pinned.get());
  if (std::error_code ignored;
      std::filesystem::read_symlink(own_path, ignored) !=
      fmt::format("/memfd:{} (deleted)", RegionName(place.nonce, place.id))) {
    return Error(StatusCode::kNotFound, "{} is not the shared memory that was announced", path);
  }

  const Descriptor file(open(own_path.c_str(), O_RDONLY | O_CLOEXEC));
  const int seals = file.valid() ? fcntl(file.get(), F_GET_SEALS) : -1;
  struct stat facts{};
  if (seals < 0 || fstat(file.get(), &facts) != 0) return SystemError(path);
  // Reading a page that its owner has cut off would kill this process.
  if ((seals & F_SEAL_SHRINK) == 0) {
    return Error(StatusCode::kFailedPrecondition, "the shared memory at {} is not sealed", path);
  }
  ASSIGN_OR_RETURN(const Memory memory, Map(file, facts.st_size, PROT_READ));
  return Payload{{Bytes(memory.get(), facts.st_size)}, memory};
}

}  // namespace oarlock::rpc
