#pragma once

#include <string>

#include "base/status.h"

namespace oarlock::rpc {

struct Address {
  // As the user wrote it.
  std::string text;
  // A Unix socket's.
  std::string path;
  // For TCP. An IPv6 address has no brackets here.
  std::string host;
  int port = 0;

  bool is_unix() const { return !path.empty(); }
  // "HOST:PORT", with another port.
  std::string WithPort(int other) const;
};

// "unix:PATH", "HOST:PORT" or "[IPV6]:PORT".
StatusOr<Address> ParseAddress(const std::string& text);

}  // namespace oarlock::rpc
