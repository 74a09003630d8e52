#pragma once

#include <memory>
#include <optional>
#include <string>

#include "pserver/server.h"
#include "rpc/local_network.h"
#include "trainer/inference.h"

namespace oarlock::trainer {

// A trainer and a pserver in one process, with the part of a checkpoint that some fetches need:
// what `eval` and `predict` run on.
class RestoredModel {
 public:
  // The storage, the device and the data set outlive it.
  static StatusOr<std::unique_ptr<RestoredModel>> Create(
      Storage& storage, const checkpoint::Reader& source, kernels::Device& device,
      const proto::Job& job, const graph::Model& model, const graph::Names& fetches,
      data::Dataset& dataset);

  Inference& inference() { return *inference_; }
  // As the inference's own, but it never has to wait.
  Status RunBatch(data::Range& range);

 private:
  explicit RestoredModel(Storage& storage);
  // Delivers messages until there are none.
  Status Exchange();

  rpc::LocalNetwork network_;
  const std::unique_ptr<rpc::Transport> trainer_transport_;
  const std::unique_ptr<rpc::Transport> pserver_transport_;
  const rpc::Environment pserver_environment_;
  pserver::Server server_;
  proto::Load load_;
  std::optional<pserver::Client> client_;
  std::unique_ptr<Replica> replica_;
  std::optional<Inference> inference_;
};

}  // namespace oarlock::trainer
