#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "proto/services.pb.h"

namespace oarlock::coordinator {

// The step from which fenced pservers can go on with the state that they hold.
struct Agreement {
  int64_t step;
  // For those that are one step behind.
  proto::Commit catch_up;
};

// Nothing if one of them is new, or they disagree beyond repair: all must then be restored.
std::optional<Agreement> Reconcile(std::span<const proto::Fenced> pservers, uint64_t fingerprint);

}  // namespace oarlock::coordinator
