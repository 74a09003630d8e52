// Memory that processes on one host share: sealed anonymous files, which vanish with their last
// user. A peer opens them through /proc, so it must run as this user and see this process.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "base/descriptor.h"
#include "base/memory.h"
#include "base/status.h"
#include "rpc/message.h"

namespace oarlock::rpc {

struct Region {
  // From 1, and never reused.
  uint64_t id;
  Descriptor descriptor;
  Memory memory;
  size_t size;
};

// This process's regions. Safe to use from several threads; make it with make_shared.
class SharedMemory : public std::enable_shared_from_this<SharedMemory> {
 public:
  SharedMemory();

  uint64_t nonce() const { return nonce_; }

  // Zeroed and page-aligned. The region may outlive this object.
  StatusOr<std::shared_ptr<const Region>> Allocate(size_t bytes);

  // The region that holds all of a payload of one fragment; otherwise null.
  std::shared_ptr<const Region> Find(const Payload& payload);

  // Replaces the function that hears the id of each freed region, on the thread that freed it. It
  // must not call this object.
  void OnFree(std::function<void(uint64_t)> listener);

 private:
  void Forget(const Region& region);

  const uint64_t nonce_;
  std::mutex mutex_;  // Guards the rest.
  uint64_t last_id_ = 0;
  // By the address just past their end.
  std::map<const std::byte*, std::weak_ptr<const Region>> regions_;
  std::function<void(uint64_t)> on_free_;
};

// Where another process says that one of its regions is.
struct RegionPlace {
  int process_id;
  int descriptor;
  uint64_t nonce;
  uint64_t id;
};

// The whole region as one read-only fragment, which stays valid even if its process dies. Opens
// nothing that is not that region.
StatusOr<Payload> MapPeerRegion(const RegionPlace& place);

}  // namespace oarlock::rpc
