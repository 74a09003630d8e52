#include "trainer/restored_model.h"

#include <absl/time/clock.h>

#include "base/threads.h"
#include "graph/passes.h"
#include "pserver/placement.h"

namespace oarlock::trainer {

RestoredModel::RestoredModel(Storage& storage)
    : network_(absl::Now),
      trainer_transport_(network_.MakeTransport()),
      pserver_transport_(network_.MakeTransport()),
      pserver_environment_{.transport = *pserver_transport_, .storage = storage},
      server_(pserver_environment_, nullptr) {}

StatusOr<std::unique_ptr<RestoredModel>> RestoredModel::Create(
    Storage& storage, const std::string& checkpoint, kernels::Device& device, const proto::Job& job,
    const graph::Model& model, const graph::Names& fetches, data::Dataset& dataset) {
  std::unique_ptr<RestoredModel> restored(new RestoredModel(storage));
  const proto::Program needed = graph::Prune(model.program, fetches);
  std::vector<proto::Variable> variables(needed.variables().begin(), needed.variables().end());
  for (proto::Variable& variable : variables) graph::MakeConstant(variable);

  const int threads = job.train().threads() > 0 ? job.train().threads() : AvailableCpus();
  proto::Load& load = restored->load_;
  *load.mutable_placement() = pserver::Place(variables, 1);
  load.set_micro_batches(1);
  load.set_threads(threads);
  load.set_init_from(checkpoint);
  RETURN_IF_ERROR(restored->server_.Load(load));
  ASSIGN_OR_RETURN(const std::string address, restored->pserver_transport_->Listen("pserver"));
  restored->client_.emplace(*restored->trainer_transport_, load.placement(),
                            pserver::Client::Options{.addresses = {address}});
  RETURN_IF_ERROR(restored->Exchange());

  device.SetThreads(threads);
  ASSIGN_OR_RETURN(restored->replica_, Replica::Create(device, *restored->client_));
  ASSIGN_OR_RETURN(restored->inference_, Inference::Create(model, fetches, *restored->replica_,
                                                           dataset, InferenceRows(job, 1)));
  return restored;
}

Status RestoredModel::Exchange() {
  while (auto event = pserver_transport_->Receive(absl::ZeroDuration())) {
    const auto& [link, message] = std::get<rpc::Received>(*event);
    RETURN_IF_ERROR(server_.OnMessage(link, message));
  }
  while (auto event = trainer_transport_->Receive(absl::ZeroDuration())) {
    auto& [link, message] = std::get<rpc::Received>(*event);
    RETURN_IF_ERROR(client_->OnMessage(link, std::move(message)));
  }
  return OkStatus();
}

}  // namespace oarlock::trainer
