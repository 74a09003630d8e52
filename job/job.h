// Job files.
#pragma once

#include <string>
#include <vector>

#include "base/status.h"
#include "proto/job.pb.h"

namespace oarlock::job {

// Reads and checks a job file, applies each "dotted.key=YAML" override, fills in the defaults and
// makes paths absolute. Layers' options are left for graph/ to check. Every error is bad input,
// and starts with its place.
StatusOr<proto::Job> Load(const std::string& path, const std::vector<std::string>& overrides = {});

struct Difference {
  // As --set takes it: "optimizer.lr", "model.fc1.units", "model.fc1.optimizer.lr", "data.train".
  std::string key;
  // As YAML; "unset" where absent.
  std::string before;
  std::string after;
};

// How two loaded jobs differ, locations and the order of keys aside.
std::vector<Difference> Differences(const proto::Job& before, const proto::Job& after);

}  // namespace oarlock::job
