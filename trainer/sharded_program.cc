#include "trainer/sharded_program.h"

#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "graph/builder.h"

namespace oarlock::trainer {

std::string HandleName(int pserver) { return fmt::format("rpc_client:{}", pserver); }

namespace {

proto::Program AddTableOps(const proto::Program& program, int pservers,
                           const std::vector<graph::Lookup>& lookups) {
  std::unordered_set<std::string> declared;
  for (const proto::Variable& variable : program.variables()) declared.insert(variable.name());
  proto::Op lookup;
  proto::Op push;
  lookup.set_type("lookup");
  push.set_type("push_rows");
  for (const graph::Lookup& use : lookups) {
    if (declared.contains(use.rows)) lookup.add_outputs(use.rows);
    if (declared.contains(use.gradient)) push.add_inputs(use.gradient);
  }
  std::unordered_set<std::string> unread(lookup.outputs().begin(), lookup.outputs().end());
  std::unordered_set<std::string> unwritten(push.inputs().begin(), push.inputs().end());
  for (int pserver = 0; pserver < pservers; ++pserver) {
    lookup.add_inputs(HandleName(pserver));
    push.add_inputs(HandleName(pserver));
  }

  proto::Program result;
  *result.mutable_variables() = program.variables();
  for (const proto::Op& op : program.ops()) {
    for (const std::string& input : op.inputs()) {
      if (!unread.contains(input)) continue;
      *result.add_ops() = lookup;
      unread.clear();
    }
    *result.add_ops() = op;
    for (const std::string& output : op.outputs()) {
      if (unwritten.erase(output) > 0 && unwritten.empty()) *result.add_ops() = push;
    }
  }
  return result;
}

}  // namespace

proto::Program ShardProgram(const proto::Program& program, const proto::Placement& placement,
                            const std::vector<graph::Lookup>& lookups,
                            const std::map<std::string, std::string>& contributions) {
  proto::Program sharded;
  *sharded.mutable_variables() = program.variables();
  for (int pserver = 0; pserver < placement.pservers(); ++pserver) {
    proto::Variable& handle = *sharded.add_variables();
    handle.set_name(HandleName(pserver));
    handle.set_kind(proto::Variable::HANDLE);
  }
  std::unordered_map<std::string, std::vector<int64_t>> pieces;
  for (int piece = 0; piece < placement.pieces_size(); ++piece) {
    pieces[placement.variables(placement.pieces(piece).variable()).name()].push_back(piece);
  }
  const auto add_transfer = [&](proto::Op op, const std::string& variable) {
    for (const int64_t piece : pieces.at(variable)) {
      op.add_inputs(HandleName(placement.pieces(piece).pserver()));
    }
    *op.add_attributes() = graph::Setting("pieces", pieces.at(variable)).attribute();
    *sharded.add_ops() = std::move(op);
  };

  // Training does not read a statistic, so the program has yet to declare it.
  std::unordered_set<std::string> declared;
  for (const proto::Variable& variable : program.variables()) declared.insert(variable.name());
  for (const proto::Variable& variable : placement.variables()) {
    if (contributions.contains(variable.name()) && !declared.contains(variable.name())) {
      *sharded.add_variables() = variable;
    }
  }

  std::unordered_set<std::string> pulled;
  const auto pull = [&](const std::string& variable) {
    if (!pieces.contains(variable) || !pulled.insert(variable).second) return;
    proto::Op op;
    op.set_type("pull");
    op.add_outputs(variable);
    add_transfer(std::move(op), variable);
  };
  std::unordered_map<std::string, graph::Names> destinations;
  for (const auto& [variable, contribution] : contributions) {
    destinations[contribution].push_back(variable);
  }
  for (const proto::Op& op : program.ops()) {
    for (const std::string& input : op.inputs()) pull(input);
    for (const std::string& output : op.outputs()) {
      for (const std::string& variable : destinations[output]) pull(variable);
    }
    *sharded.add_ops() = op;
    for (const std::string& output : op.outputs()) {
      for (const std::string& variable : destinations[output]) {
        proto::Op push;
        push.set_type("push");
        push.add_inputs(output);
        add_transfer(std::move(push), variable);
      }
    }
  }
  return AddTableOps(sharded, placement.pservers(), lookups);
}

}  // namespace oarlock::trainer
