#pragma once

#include "proto/job.pb.h"

namespace oarlock::graph {

// The job without its metrics, and without the inputs that only group or weigh examples, which new
// data need not have.
proto::Job WithoutScoringInputs(proto::Job job);

}  // namespace oarlock::graph
