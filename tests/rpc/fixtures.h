// Transports on real sockets, and messages to send over them.
#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>

#include "rpc/grpc_transport.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace oarlock::rpc {

// Only a failing test waits this long.
inline constexpr absl::Duration kLongWait = absl::Seconds(60);

enum class Route { kSharedMemory, kUnixSocket, kTcp, kTls };
void PrintTo(Route route, std::ostream* out);

// A listening transport, and another with a link to it.
struct Pair {
  explicit Pair(Route route, absl::Duration liveness = kLongWait);

  testing::ScratchFolder folder;
  GrpcOptions options;
  std::unique_ptr<Transport> server;
  std::string address;
  std::unique_ptr<Transport> client;
  LinkId link;
};

std::unique_ptr<Transport> MakeTransport(const GrpcOptions& options = {.insecure = true});

// A message that is known by its generation.
Message Numbered(int64_t number, std::vector<Payload> payloads = {});

std::string RandomText(size_t size, uint64_t seed);
// A copy of the text in private memory, and one in memory from Allocate.
Payload PayloadOf(std::string text);
Payload Allocated(Transport& transport, const std::string& text);
std::string TextOf(const Payload& payload);

// The next event; the test fails, by an exception, unless it is of this kind.
template <typename Kind>
Kind Next(Transport& transport) {
  std::optional<Event> event = transport.Receive(kLongWait);
  if (!event) throw std::runtime_error("no event came");
  if (auto* wanted = std::get_if<Kind>(&*event)) return std::move(*wanted);
  const auto* closed = std::get_if<Closed>(&*event);
  throw std::runtime_error(closed ? closed->reason.ToString() : "another kind of event came");
}

// False if the condition has not come true after a long wait.
bool Eventually(const std::function<bool()>& condition);

}  // namespace oarlock::rpc
