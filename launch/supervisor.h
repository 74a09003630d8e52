#pragma once

#include <string>
#include <vector>

#include "base/status.h"
#include "launch/child.h"

namespace oarlock::launch {

// Runs a job's processes until the coordinator exits, and returns its exit status. Those that are
// killed start again, unless they keep dying while `progress_file` does not grow.
//
// A first SIGINT, SIGTERM or SIGHUP is passed to the coordinator, which saves and stops; a second
// SIGINT ends everything at once. No child is left when this returns. The process must have no
// other thread.
StatusOr<int> Supervise(const ChildSpec& coordinator, const std::vector<ChildSpec>& members,
                        const std::string& progress_file);

}  // namespace oarlock::launch
