#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "kernels/device.h"
#include "pserver/client.h"

namespace oarlock::trainer {

// The pieces of one variable, each with the connection that its RPC client variable is bound to.
struct Route {
  int variable;
  std::vector<std::pair<int, pserver::Connection*>> pieces;
};

// A trainer's copy, on its device, of the variables that the pservers hold.
class Replica {
 public:
  // `device` and `client` outlive it.
  static StatusOr<std::unique_ptr<Replica>> Create(kernels::Device& device,
                                                   pserver::Client& client);

  kernels::Device& device() const { return device_; }
  pserver::Client& client() const { return client_; }
  float* address(int variable) const { return Floats(memory_) + offsets_[variable]; }

  // Brings a variable up to the client's step. Returns false if its values have not all arrived.
  StatusOr<bool> Pull(const Route& route);

 private:
  Replica(kernels::Device& device, pserver::Client& client) : device_(device), client_(client) {}

  kernels::Device& device_;
  pserver::Client& client_;
  Memory memory_;
  std::vector<int64_t> offsets_;
  // For each piece, the step of its copy; -1 before the first.
  std::vector<int64_t> steps_;
};

}  // namespace oarlock::trainer
