#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/model.h"
#include "proto/placement.pb.h"
#include "proto/program.pb.h"

namespace oarlock::trainer {

// Rewrites a program for a placement. It gains an RPC client variable (a handle) for each pserver,
// and two kinds of op, whose `pieces` attribute has a piece for each handle that they take:
//
//   variable = pull(handles...)      just before the variable is first needed
//   push(contribution, handles...)   as soon as the contribution is known
//
// With tables it gains two more, which take every handle:
//
//   rows... = lookup(handles...)           before any table's rows are first needed
//   push_rows(gradients..., handles...)    when the last of their gradients is known
//
// A variable is always pulled before its contribution is computed. Only its new values prove that
// the pservers have finished with the last contribution, whose memory the next one takes.
proto::Program ShardProgram(const proto::Program& program, const proto::Placement& placement,
                            const std::vector<graph::Lookup>& lookups,
                            const std::map<std::string, std::string>& contributions = {});

// The name of the RPC client variable for a pserver.
std::string HandleName(int pserver);

}  // namespace oarlock::trainer
