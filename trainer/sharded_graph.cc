#include "trainer/sharded_graph.h"

#include <algorithm>

#include "trainer/sharded_program.h"

namespace oarlock::trainer {

StatusOr<std::unique_ptr<ShardedGraph>> ShardedGraph::Create(
    const proto::Program& sharded, const graph::Names& fetches,
    const std::vector<graph::Lookup>& lookups, Replica& replica, data::Dataset& dataset,
    int64_t most_rows) {
  std::unique_ptr<ShardedGraph> graph(
      new ShardedGraph(sharded, fetches, lookups, replica, dataset));
  RETURN_IF_ERROR(graph->BindInputs(most_rows));
  graph->BindHandles();
  return graph;
}

Status ShardedGraph::BindInputs(int64_t most_rows) {
  kernels::Device& device = replica_.device();
  for (const data::Field& field : dataset_.fields()) {
    float*& host = host_inputs_.emplace_back();
    const size_t index = wanted_ids_.size();
    wanted_ids_.push_back(embeddings_.Reads(index) ? &ids_[index] : nullptr);
    if (field.is_ids || !executor_.Uses(field.name)) continue;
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
    connections[HandleName(pserver)] = pservers_.emplace_back(&client.connection(pserver));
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

const data::IdBatch& ShardedGraph::KeepIds(const std::string& field) {
  const std::vector<data::Field>& fields = dataset_.fields();
  const size_t index = std::ranges::find(fields, field, &data::Field::name) - fields.begin();
  return *(wanted_ids_.at(index) = &ids_[index]);
}

Status ShardedGraph::Start(const data::Range& range, const kernels::RunContext& context,
                           std::optional<int> part) {
  part_ = part.value_or(0);
  rows_ = range.rows;
  stalled_ = nullptr;
  RETURN_IF_ERROR(dataset_.Read(range, host_inputs_, wanted_ids_));
  RETURN_IF_ERROR(embeddings_.Request(ids_, part.has_value(), pservers_));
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
    ASSIGN_OR_RETURN(const bool done, CarryOut(*op, push));
    if (!done) {
      stalled_ = op;
      return false;
    }
  }
}

StatusOr<bool> ShardedGraph::CarryOut(const proto::Op& op, const Pusher& push) {
  if (op.type() == "lookup") return embeddings_.Receive(pservers_);
  if (op.type() == "pull") {
    ASSIGN_OR_RETURN(const float* values, replica_.Pull(routes_.at(&op)));
    if (values == nullptr) return false;
    executor_.Bind(op.outputs(0), const_cast<float*>(values));  // No op writes a parameter.
    return true;
  }
  RETURN_IF_ERROR(op.type() == "push" ? push(routes_.at(&op), executor_.Address(op.inputs(0)))
                                      : embeddings_.Push(part_, pservers_));
  return true;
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
