// What the coordinator tells its members to do, as functions of the run.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "coordinator/recovery.h"
#include "coordinator/roster.h"
#include "coordinator/run.h"

namespace oarlock::coordinator {

// Of all that a pserver's state depends on. Never zero.
uint64_t Fingerprint(const Run& run, const proto::Placement& placement);

// For each pserver in turn: to keep its state if there is an agreement, and otherwise to return to
// the run's checkpoint, or to its start.
std::vector<proto::Load> MakeLoads(const Run& run, const proto::Placement& placement,
                                   const std::vector<Member>& pservers,
                                   const std::optional<Agreement>& agreement,
                                   const std::string& host);

// For each of so many trainers: an even share of the parts, or none if they have run out.
std::vector<proto::Assign> MakeAssigns(const Run& run, const proto::Placement& placement,
                                       const std::vector<Member>& pservers, int trainers,
                                       int64_t step, bool evaluate_first);

}  // namespace oarlock::coordinator
