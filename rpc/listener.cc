#include "rpc/listener.h"

#include <absl/time/clock.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>
#include <utility>

namespace oarlock::rpc {
namespace {

Status ListenError(const Address& address) {
  if (errno != EADDRINUSE) return SystemError(fmt::format("cannot listen on {}", address.text));
  return Error(StatusCode::kAlreadyExists,
               "cannot listen on {}: it is in use; stop what uses it, or choose another address",
               address.text);
}

// True for a socket's file that no process listens on.
bool IsAbandoned(const sockaddr_un& name) {
  struct stat facts{};
  if (lstat(name.sun_path, &facts) != 0 || !S_ISSOCK(facts.st_mode)) return false;
  const Descriptor probe(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  return connect(probe.get(), reinterpret_cast<const sockaddr*>(&name), sizeof(name)) != 0 &&
         errno == ECONNREFUSED;
}

StatusOr<Descriptor> BindUnix(const Address& address) {
  sockaddr_un name{.sun_family = AF_UNIX};
  address.path.copy(name.sun_path, sizeof(name.sun_path) - 1);
  if (IsAbandoned(name)) unlink(name.sun_path);
  Descriptor bound(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  // The file takes the socket's mode, so it is private from its first moment.
  if (!bound.valid() || fchmod(bound.get(), 0600) != 0 ||
      bind(bound.get(), reinterpret_cast<const sockaddr*>(&name), sizeof(name)) != 0) {
    return ListenError(address);
  }
  return bound;
}

// Binds one of the host's addresses, IPv4 if it has one, and fills in the port.
StatusOr<Descriptor> BindTcp(Address& address, absl::Duration timeout) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error =
          getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found)) {
    return BadInput("cannot listen on {}: {}", address.text, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> list(found, freeaddrinfo);
  while (found->ai_family != AF_INET && found->ai_next != nullptr) found = found->ai_next;

  Descriptor bound(socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  // Accepted sockets inherit these. SO_REUSEADDR lets a restarted process have its port back at
  // once; unlike SO_REUSEPORT, it admits no second listener.
  const auto set = [&](int level, int option, int value) {
    return setsockopt(bound.get(), level, option, &value, sizeof(value)) == 0;
  };
  sockaddr_in6 name{};  // IPv4 has its port at the same place.
  socklen_t name_size = sizeof(name);
  if (!bound.valid() || !set(SOL_SOCKET, SO_REUSEADDR, 1) || !set(IPPROTO_TCP, TCP_NODELAY, 1) ||
      !set(IPPROTO_TCP, TCP_USER_TIMEOUT, absl::ToInt64Milliseconds(timeout)) ||
      bind(bound.get(), found->ai_addr, found->ai_addrlen) != 0 ||
      getsockname(bound.get(), reinterpret_cast<sockaddr*>(&name), &name_size) != 0) {
    return ListenError(address);
  }
  address.port = ntohs(name.sin6_port);
  address.text = address.WithPort(address.port);
  return bound;
}

}  // namespace

StatusOr<std::unique_ptr<Listener>> Listener::Open(const Address& address, absl::Duration timeout,
                                                   Adopt adopt) {
  Address bound = address;
  ASSIGN_OR_RETURN(Descriptor socket,
                   address.is_unix() ? BindUnix(bound) : BindTcp(bound, timeout));
  if (listen(socket.get(), SOMAXCONN) != 0) return ListenError(address);
  return std::make_unique<Listener>(std::move(socket), bound, std::move(adopt));
}

Listener::Listener(Descriptor socket, const Address& bound, Adopt adopt)
    : socket_(std::move(socket)),
      bound_(bound),
      thread_([this, adopt = std::move(adopt)] { AcceptAll(adopt); }) {}

Listener::~Listener() {
  // While the socket still listens, the file cannot be a successor's.
  if (bound_.is_unix()) unlink(bound_.path.c_str());
  closing_ = true;
  shutdown(socket_.get(), SHUT_RDWR);  // Wakes accept4.
  thread_.join();
}

void Listener::AcceptAll(const Adopt& adopt) {
  while (!closing_) {
    const int accepted = accept4(socket_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (accepted >= 0) {
      adopt(accepted);
    } else if (!closing_) {
      absl::SleepFor(absl::Milliseconds(10));  // Most likely out of descriptors, for now.
    }
  }
}

}  // namespace oarlock::rpc
