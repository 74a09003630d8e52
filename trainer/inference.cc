#include "trainer/inference.h"

#include <algorithm>

#include "graph/passes.h"
#include "telemetry/metrics.h"
#include "trainer/sharded_program.h"

namespace oarlock::trainer {

StatusOr<Inference> Inference::Create(const graph::Model& model, const graph::Names& fetches,
                                      Replica& replica, data::Dataset& dataset,
                                      int64_t batch_rows) {
  Inference inference;
  inference.batch_rows_ = std::min(batch_rows, dataset.rows());
  const proto::Program sharded =
      ShardProgram(graph::Fuse(model.program, fetches), replica.client().placement());
  ASSIGN_OR_RETURN(inference.graph_,
                   ShardedGraph::Create(sharded, fetches, replica, dataset, inference.batch_rows_));
  return inference;
}

Status Inference::RunBatch(data::Range& range) {
  const int64_t rows = std::min(range.rows, batch_rows_);
  RETURN_IF_ERROR(graph_->Start({range.epoch, range.begin, rows}, {}));
  ASSIGN_OR_RETURN(const bool finished, graph_->Run());
  OARLOCK_CHECK(finished);
  range.begin += rows;
  range.rows -= rows;
  return OkStatus();
}

// Inference keeps far fewer activations than training, so small batches can afford to grow.
int64_t InferenceRows(const proto::Job& job, int parts) {
  const int64_t rows = CeilDiv(job.train().batch_size(), parts);
  return std::max(rows, std::min<int64_t>(4 * rows, 64));
}

graph::Names ScoringFetches(const graph::Model& model) {
  return {model.loss, model.objectives[0].output, model.objectives[0].label};
}

Status Score(const proto::Job& job, const graph::Model& model, Inference& inference,
             proto::MetricSums& sums) {
  telemetry::Scored batch;
  ASSIGN_OR_RETURN(batch.losses, inference.Fetch(model.loss));
  ASSIGN_OR_RETURN(batch.outputs, inference.Fetch(model.objectives[0].output));
  ASSIGN_OR_RETURN(batch.labels, inference.Fetch(model.objectives[0].label));
  telemetry::Accumulate(job, batch, sums);
  return OkStatus();
}

}  // namespace oarlock::trainer
