#pragma once

#include <absl/time/time.h>

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "rpc/transport.h"

namespace oarlock::rpc {

// A network within one thread, for roles that share a process. Payloads pass by reference and
// Receive never waits. It outlives its transports; destroying one is its process's death.
class LocalNetwork {
 public:
  // `now` tells when a Connect's patience has run out. `choose(n)` picks which of n links with
  // events a transport hears from next, or n for none of them yet; by default, the oldest link.
  explicit LocalNetwork(std::function<absl::Time()> now,
                        std::function<size_t(size_t)> choose = nullptr)
      : now_(std::move(now)), choose_(std::move(choose)) {}

  std::unique_ptr<Transport> MakeTransport();

 private:
  class LocalTransport;

  std::function<absl::Time()> now_;
  std::function<size_t(size_t)> choose_;
  std::map<std::string, LocalTransport*> listeners_;
  int64_t links_ = 0;
};

}  // namespace oarlock::rpc
