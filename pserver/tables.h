#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "proto/services.pb.h"
#include "pserver/table/table.h"
#include "rpc/transport.h"

namespace oarlock::pserver {

// One pserver's share of every table, and the messages about rows that it has had in this step.
class Tables {
 public:
  using Snapshots = std::vector<std::shared_ptr<Table::Snapshot>>;

  // The placement, the transport and the pool outlive it.
  Tables(const proto::Placement& placement, int pserver, uint64_t seed, rpc::Transport& transport,
         ThreadPool& pool);

  // `load` has an origin for each table, after those of the other variables.
  Status Restore(const checkpoint::Reader& source, const proto::Load& load);
  // Forgets the trainers of the last generation, and what they pushed.
  void StartGeneration(int parts);

  // The payloads of the answer.
  StatusOr<std::vector<rpc::Payload>> Lookup(rpc::LinkId trainer, const rpc::Message& request);

  // A part that is here already counts once. The last to come has them all summed.
  Status Add(const rpc::Message& push);
  bool complete() const { return trained_.empty() || staged_; }
  // These need every part.
  void AddTo(proto::Ready& ready, bool with_norms) const;
  Status Apply(int64_t step, int64_t total_steps, double gradient_scale);

  Snapshots Cut();

 private:
  struct Answer {
    Memory memory;
    size_t bytes = 0;
  };

  Status Stage();
  // The payload in one aligned piece, which is a copy if it has to be, until `copies_` is reset.
  const void* Whole(const rpc::Payload& payload);

  const proto::Placement& placement_;
  rpc::Transport& transport_;
  std::vector<std::unique_ptr<Table>> tables_;
  std::vector<int> trained_;

  std::map<rpc::LinkId, Answer> answers_;
  size_t parts_ = 0;
  std::map<int, std::vector<rpc::Payload>> pushed_;
  bool staged_ = false;
  std::vector<std::vector<uint64_t>> copies_;
  size_t copies_used_ = 0;
};

}  // namespace oarlock::pserver
