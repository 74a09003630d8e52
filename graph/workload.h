#pragma once

#include <memory>

#include "data/dataset.h"
#include "graph/model.h"

namespace oarlock::graph {

// A job's data and programs, checked against each other.
struct Workload {
  std::unique_ptr<data::Dataset> training_data;
  // Null if the job has none.
  std::unique_ptr<data::Dataset> evaluation_data;
  TrainingProgram training;
  Model inference;
};

StatusOr<Workload> OpenWorkload(const proto::Job& job);

}  // namespace oarlock::graph
