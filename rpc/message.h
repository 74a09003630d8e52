#pragma once

#include <absl/container/inlined_vector.h>

#include <cstddef>
#include <memory>
#include <vector>

#include "base/storage.h"
#include "proto/services.pb.h"

namespace oarlock::rpc {

// A tensor's bytes, borrowed: neither sending nor receiving copies them. They may even be the
// sender's own memory, so the sender leaves them unchanged until the peer's answer shows that it
// has finished with them. A received payload may be in many fragments, at any alignment.
struct Payload {
  absl::InlinedVector<Bytes, 1> fragments;
  // Keeps the fragments alive.
  std::shared_ptr<const void> owner;

  size_t size() const;
  void CopyTo(void* target) const;
  // The bytes as floats if they are in one aligned fragment; otherwise null.
  const float* floats() const;
};

struct Message {
  proto::Envelope header;
  std::vector<Payload> payloads;
};

}  // namespace oarlock::rpc
