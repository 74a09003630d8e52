#include "tests/rpc/fixtures.h"

#include <absl/time/clock.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <random>

#include "rpc/credentials.h"

namespace oarlock::rpc {

using testing::Unwrap;

void PrintTo(Route route, std::ostream* out) {
  *out << std::array{"SharedMemory", "UnixSocket", "Tcp", "Tls"}[static_cast<int>(route)];
}

Pair::Pair(Route route, absl::Duration liveness)
    : options{.insecure = route == Route::kTcp,
              .shared_memory = route != Route::kUnixSocket,
              .liveness = liveness} {
  if (route == Route::kTls) {
    options.credentials = folder / "credentials";
    EXPECT_OK(WriteCredentials(options.credentials));
  }
  server = MakeTransport(options);
  const bool tcp = route == Route::kTcp || route == Route::kTls;
  address = Unwrap(server->Listen(tcp ? "127.0.0.1:0" : "unix:" + folder / "socket"));
  client = MakeTransport(options);
  link = client->Connect(address, kLongWait);
}

std::unique_ptr<Transport> MakeTransport(const GrpcOptions& options) {
  return Unwrap(MakeGrpcTransport(options));
}

Message Numbered(int64_t number, std::vector<Payload> payloads) {
  Message message{.payloads = std::move(payloads)};
  message.header.set_generation(number);
  return message;
}

std::string RandomText(size_t size, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::string text(size, '\0');
  for (size_t offset = 0; offset < size; offset += sizeof(uint64_t)) {
    const uint64_t word = random();
    std::memcpy(&text[offset], &word, std::min(sizeof(word), size - offset));
  }
  return text;
}

Payload PayloadOf(std::string text) {
  const auto owner = std::make_shared<std::string>(std::move(text));
  return {{BytesOf(*owner)}, owner};
}

Payload Allocated(Transport& transport, const std::string& text) {
  const Memory memory = Unwrap(transport.Allocate(text.size()));
  std::ranges::copy(BytesOf(text), memory.get());
  return {{Bytes(memory.get(), text.size())}, memory};
}

std::string TextOf(const Payload& payload) {
  std::string text(payload.size(), '\0');
  payload.CopyTo(text.data());
  return text;
}

bool Eventually(const std::function<bool()>& condition) {
  const absl::Time deadline = absl::Now() + kLongWait;
  while (!condition()) {
    if (absl::Now() > deadline) return false;
    absl::SleepFor(absl::Milliseconds(1));
  }
  return true;
}

}  // namespace oarlock::rpc
