// The real roles, all on one thread, with a fake network and a fake clock. A seed decides who runs
// next, which link is heard first, and when background work happens.
#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <deque>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "proto/job.pb.h"
#include "rpc/local_network.h"
#include "rpc/role.h"

namespace oarlock::testing {

struct ClusterShape {
  int trainers = 1;
  int pservers = 1;
  uint64_t seed = 0;
  // Pservers see no file at all.
  bool private_storage = false;
};

class Simulation {
 public:
  // Processes are numbered: the coordinator, then the pservers, then the trainers.
  static constexpr size_t kCoordinator = 0;

  Simulation(proto::Job job, std::string folder, ClusterShape shape);

  size_t size() const { return processes_.size(); }
  std::mt19937_64& random() { return random_; }
  rpc::Role& role(size_t process) { return *processes_[process].role; }

  // Destroys the process as it stands, with its unfinished background work.
  void Kill(size_t process);
  void Start(size_t process);

  // Gives so many turns, or fewer if the coordinator ends. Returns whether it has.
  bool RunFor(int64_t turns);
  // Returns the coordinator's ending, once every member has ended too.
  rpc::Ending RunToEnd();

 private:
  struct Process {
    std::unique_ptr<rpc::Transport> transport;
    std::unique_ptr<rpc::Role> role;
    std::deque<rpc::Task> background;
  };

  class CallingTransport;

  void Turn();
  void TurnOf(Process& process);

  const proto::Job job_;
  const std::string folder_;
  const ClusterShape shape_;
  std::mt19937_64 random_;
  absl::Time now_ = absl::UnixEpoch();
  rpc::LocalNetwork network_;
  std::vector<Process> processes_;
  int started_ = 0;
};

// Loads a job file and runs it undisturbed.
Status Simulate(const std::string& job_file, const std::vector<std::string>& overrides,
                const std::string& folder, ClusterShape shape = {});

}  // namespace oarlock::testing
