// Rewrites that leave the fetched values as they were.
#pragma once

#include "graph/builder.h"
#include "proto/program.pb.h"

namespace oarlock::graph {

// Keeps the ops that `fetches` need, those that exist for their effect (they have no output), and
// the variables that these use.
proto::Program Prune(const proto::Program& program, const Names& fetches);

// Prunes a forward program, then folds each ReLU, and each sum after a batch norm, into the op
// before it where nothing else reads the value between them.
proto::Program Fuse(const proto::Program& program, const Names& fetches);

}  // namespace oarlock::graph
