#pragma once

#include <absl/time/time.h>

#include <memory>
#include <string>

#include "base/status.h"
#include "rpc/transport.h"

namespace oarlock::rpc {

struct GrpcOptions {
  // A folder made by WriteCredentials. With it, TCP links use mutual TLS.
  std::string credentials;
  // Without credentials, allows plain TCP.
  bool insecure = false;
  // Lets payloads on Unix sockets go through shared memory.
  bool shared_memory = true;
  // A link closes when its peer's process has been silent for about this long.
  absl::Duration liveness = absl::Seconds(20);
};

// Bad input, with what to do, if the address is malformed or the options forbid using it.
Status CheckAddress(const std::string& address, const GrpcOptions& options);

// Its destructor waits briefly for what was sent to leave, and never for a peer to act.
StatusOr<std::unique_ptr<Transport>> MakeGrpcTransport(const GrpcOptions& options);

}  // namespace oarlock::rpc
