#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "graph/model.h"
#include "proto/metrics.pb.h"
#include "trainer/sharded_graph.h"

namespace oarlock::trainer {

// The inference program for `fetches`, sharded and bound. It needs every value to have arrived.
class Inference {
 public:
  // The replica and the data set outlive it.
  static StatusOr<Inference> Create(const graph::Model& model, const graph::Names& fetches,
                                    Replica& replica, data::Dataset& dataset, int64_t batch_rows);

  // Runs the first batch of `range`, and takes it off the range.
  Status RunBatch(data::Range& range);
  StatusOr<std::span<const float>> Fetch(const std::string& variable) {
    return graph_->Fetch(variable);
  }

 private:
  std::unique_ptr<ShardedGraph> graph_;
  int64_t batch_rows_ = 0;
};

// The rows that inference takes at a time, for a job whose batches have so many parts.
int64_t InferenceRows(const proto::Job& job, int parts);

// What scoring a model needs fetched.
graph::Names ScoringFetches(const graph::Model& model);

// Adds the batch that `inference` last ran to `sums`.
Status Score(const proto::Job& job, const graph::Model& model, Inference& inference,
             proto::MetricSums& sums);

}  // namespace oarlock::trainer
