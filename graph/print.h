// Programs, for people.
#pragma once

#include <string>

#include "proto/program.pb.h"

namespace oarlock::graph {

// "fc1:matmul = matmul(x, fc1.weight) transpose_b=1".
std::string OpText(const proto::Op& op);

// For Graphviz. RPC client variables and the ops that take them stand out.
std::string DotText(const proto::Program& program);

}  // namespace oarlock::graph
