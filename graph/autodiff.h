#pragma once

#include <string>

#include "graph/builder.h"

namespace oarlock::graph {

// Appends the backward pass from `output`, whose gradient is the variable `seed`. Returns the
// gradient of each of `variables`, or an empty name where `output` does not depend on it. Some of
// the ops that it adds may serve none of these: prune the program before running it.
Names Differentiate(Builder& builder, const std::string& output, const std::string& seed,
                    const Names& variables);

}  // namespace oarlock::graph
