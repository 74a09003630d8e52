#include "trainer/sharded_graph.h"

#include "trainer/sharded_program.h"

namespace oarlock::trainer {

StatusOr<std::unique_ptr<ShardedGraph>> ShardedGraph::Create(const proto::Program& sharded,
                                                             const graph::Names& fetches,
                                                             Replica& replica,
                                                             data::Dataset& dataset,
                                                             int64_t most_rows) {
  std::unique_ptr<ShardedGraph> graph(new ShardedGraph(sharded, fetches, replica, dataset));
  RETURN_IF_ERROR(graph->BindInputs(most_rows));
  graph->BindHandles();
  return graph;
}

Status ShardedGraph::BindInputs(int64_t most_rows) {
  kernels::Device& device = replica_.device();
  for (const data::Field& field : dataset_.fields()) {
    float*& host = host_inputs_.emplace_back();
    if (!executor_.Uses(field.name)) continue;
    Input& input = inputs_.emplace_back(Input{.floats_per_row = ElementCount(field.shape)});
    const size_t bytes = most_rows * input.floats_per_row * sizeof(float);
    ASSIGN_OR_RETURN(input.host, AllocateHost(bytes));
    ASSIGN_OR_RETURN(input.device, device.uses_host_memory() ? input.host : device.Allocate(bytes));
    host = Floats(input.host);
    executor_.Bind(field.name, Floats(input.device));
  }
  return OkStatus();
}

void ShardedGraph::BindHandles() {
  pserver::Client& client = replica_.client();
  const proto::Placement& placement = client.placement();
  std::unordered_map<std::string, pserver::Connection*> connections;
  for (int pserver = 0; pserver < placement.pservers(); ++pserver) {
    connections[HandleName(pserver)] = &client.connection(pserver);
  }
  for (const proto::Op& op : executor_.program().ops()) {
    if (op.type() != "pull" && op.type() != "push") continue;
    const std::vector<int64_t> pieces = graph::AttributesOf(op).Integers("pieces");
    Route& route = routes_[&op];
    route.variable = placement.pieces(pieces[0]).variable();
    auto handle = op.inputs().end() - std::ssize(pieces);
    for (const int64_t piece : pieces) route.pieces.emplace_back(piece, connections.at(*handle++));
    if (op.type() == "push") pushes_.emplace_back(op.inputs(0), &route);
  }
}

Status ShardedGraph::Start(const data::Range& range, const kernels::RunContext& context) {
  rows_ = range.rows;
  stalled_ = nullptr;
  RETURN_IF_ERROR(dataset_.Read(range, host_inputs_));
  for (const Input& input : inputs_) {
    if (input.device == input.host) continue;
    RETURN_IF_ERROR(replica_.device().CopyFromHost(
        input.host.get(), rows_ * input.floats_per_row * sizeof(float), input.device.get()));
  }
  return executor_.Start(rows_, context);
}

StatusOr<bool> ShardedGraph::Run(const Pusher& push) {
  while (true) {
    const proto::Op* op = std::exchange(stalled_, nullptr);
    if (op == nullptr) {
      ASSIGN_OR_RETURN(op, executor_.Advance());
      if (op == nullptr) return true;
    }
    if (op->outputs().empty()) {
      RETURN_IF_ERROR(push(routes_.at(op), executor_.Address(op->inputs(0))));
      continue;
    }
    ASSIGN_OR_RETURN(const float* values, replica_.Pull(routes_.at(op)));
    if (values == nullptr) {
      stalled_ = op;
      return false;
    }
    executor_.Bind(op->outputs(0), const_cast<float*>(values));  // No op writes a parameter.
  }
}

StatusOr<std::span<const float>> ShardedGraph::Fetch(const std::string& variable) {
  const float* address = executor_.Address(variable);
  const size_t floats = ElementCount(WithRows(ShapeOf(executor_.variable(variable)), rows_));
  if (replica_.device().uses_host_memory()) return std::span(address, floats);
  std::vector<float>& download = downloads_[variable];
  download.resize(floats);
  RETURN_IF_ERROR(replica_.device().CopyToHost(address, floats * sizeof(float), download.data()));
  return std::span<const float>(download);
}

}  // namespace oarlock::trainer
