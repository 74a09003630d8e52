#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "graph/model.h"
#include "proto/metrics.pb.h"
#include "trainer/sharded_graph.h"

namespace oarlock::trainer {

// The inference program for `fetches`, sharded and bound.
class Inference {
 public:
  // The replica and the data set outlive it.
  static StatusOr<Inference> Create(const graph::Model& model, const graph::Names& fetches,
                                    Replica& replica, data::Dataset& dataset, int64_t batch_rows);

  // Runs the first batch of `range`, and takes it off the range. Returns false if it has to wait
  // for a pserver: then call it again, with the same range.
  StatusOr<bool> RunBatch(data::Range& range);
  const data::IdBatch& KeepIds(const std::string& field) { return graph_->KeepIds(field); }
  StatusOr<std::span<const float>> Fetch(const std::string& variable) {
    return graph_->Fetch(variable);
  }

 private:
  std::unique_ptr<ShardedGraph> graph_;
  int64_t batch_rows_ = 0;
  bool running_ = false;
};

// The rows that inference takes at a time, for a job whose batches have so many parts.
int64_t InferenceRows(const proto::Job& job, int parts);

// Computes a job's metrics from an inference of its model.
class Scorer {
 public:
  // What that inference must fetch.
  static graph::Names Fetches(const graph::Model& model);

  // They outlive it, and the inference has not yet run.
  Scorer(const proto::Job& job, const graph::Model& model, Inference& inference);

  // Adds the batch that the inference last ran.
  Status AddBatch(proto::MetricSums& sums);

 private:
  const proto::Job& job_;
  const graph::Model& model_;
  Inference& inference_;
  // Null unless the job has a grouped metric.
  const data::IdBatch* groups_ = nullptr;
};

}  // namespace oarlock::trainer
