#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <map>
#include <set>

#include "coordinator/run.h"
#include "proto/services.pb.h"
#include "rpc/role.h"

namespace oarlock::coordinator {

// Decides when to ask for a save, and publishes a checkpoint once every pserver has written its
// shards. It keeps `run.checkpoint` up to date.
class Saver {
 public:
  // Both outlive it.
  Saver(const rpc::Environment& environment, Run& run, int pservers);

  bool HasSaved(int64_t step) const { return run_.checkpoint && run_.checkpoint->step == step; }

  // Forgets the saves of the generation before. One that is now overdue is asked for again.
  void StartGeneration(int64_t step, bool rolled_back);
  // True once each time that a save falls due by the clock.
  bool TakeDue();
  Status OnSaved(rpc::LinkId pserver, const proto::Saved& saved);

 private:
  struct Pending {
    std::set<rpc::LinkId> pservers;
    proto::Manifest manifest;
  };

  Status Publish(int64_t step, proto::Manifest manifest);
  void RestartClock();

  const rpc::Environment& environment_;
  Run& run_;
  const size_t pservers_;
  absl::Time due_;
  bool requested_ = false;
  std::map<int64_t, Pending> pending_;
};

}  // namespace oarlock::coordinator
