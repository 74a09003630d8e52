#pragma once

#include <absl/time/time.h>

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "base/descriptor.h"
#include "base/status.h"
#include "rpc/address.h"

namespace oarlock::rpc {

// A listening socket. gRPC's own would take over a live Unix socket's path, leave its mode to the
// umask, and not say why a bind failed.
class Listener {
 public:
  // Takes over a connected, non-blocking socket. It is called on the listener's thread.
  using Adopt = std::function<void(int socket)>;

  // Fails with kAlreadyExists if the address is in use. A dead process's Unix socket is replaced.
  // The kernel drops a TCP connection that takes no data for `timeout`.
  static StatusOr<std::unique_ptr<Listener>> Open(const Address& address, absl::Duration timeout,
                                                  Adopt adopt);

  Listener(Descriptor socket, const Address& bound, Adopt adopt);
  // Removes a Unix socket's file. Connections that were adopted stay open.
  ~Listener();

  // With the chosen port in place of port 0.
  const std::string& address() const { return bound_.text; }

 private:
  void AcceptAll(const Adopt& adopt);

  Descriptor socket_;
  Address bound_;
  std::atomic<bool> closing_ = false;
  std::thread thread_;
};

}  // namespace oarlock::rpc
