#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "data/dataset.h"
#include "graph/executor.h"
#include "trainer/replica.h"

namespace oarlock::trainer {

// A sharded program, running: its inputs bound to a data set, its parameters to a replica, and its
// RPC client variables to the connections of that replica's client.
class ShardedGraph {
 public:
  // Takes a contribution, which is at `address` on the device.
  using Pusher = std::function<Status(const Route& route, const float* address)>;

  // `replica` and `dataset` outlive it.
  static StatusOr<std::unique_ptr<ShardedGraph>> Create(const proto::Program& sharded,
                                                        const graph::Names& fetches,
                                                        Replica& replica, data::Dataset& dataset,
                                                        int64_t most_rows);

  // What each push op sends, and where.
  const std::vector<std::pair<std::string, const Route*>>& pushes() const { return pushes_; }
  void Bind(const std::string& variable, float* address) { executor_.Bind(variable, address); }

  // Reads the examples.
  Status Start(const data::Range& range, const kernels::RunContext& context);
  // Runs on until the end (true), or until it needs values that have not arrived (false).
  StatusOr<bool> Run(const Pusher& push = nullptr);
  // A fetched variable after a run, on the host until the next.
  StatusOr<std::span<const float>> Fetch(const std::string& variable);

 private:
  struct Input {
    Memory host;
    Memory device;
    int64_t floats_per_row;
  };

  ShardedGraph(const proto::Program& sharded, const graph::Names& fetches, Replica& replica,
               data::Dataset& dataset)
      : replica_(replica), dataset_(dataset), executor_(replica.device(), sharded, fetches) {}

  Status BindInputs(int64_t most_rows);
  void BindHandles();

  Replica& replica_;
  data::Dataset& dataset_;
  graph::Executor executor_;
  std::vector<Input> inputs_;
  // For each field of the data set; null where the program does not need it.
  std::vector<float*> host_inputs_;
  std::unordered_map<const proto::Op*, Route> routes_;
  std::vector<std::pair<std::string, const Route*>> pushes_;
  std::map<std::string, std::vector<float>> downloads_;

  int64_t rows_ = 0;
  // The pull at which the run stopped.
  const proto::Op* stalled_ = nullptr;
};

}  // namespace oarlock::trainer
