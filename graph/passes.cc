#include "graph/passes.h"

#include <algorithm>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

namespace oarlock::graph {
namespace {

bool TakesRelu(const proto::Op& op) {
  return (op.type() == "matmul" || op.type() == "conv2d" || op.type() == "batch_norm" ||
          op.type() == "batch_norm_inference") &&
         !AttributesOf(op).Flag("relu");
}

bool TakesResidual(const proto::Op& op) {
  return TakesRelu(op) && ((op.type() == "batch_norm" && op.inputs_size() == 3) ||
                           (op.type() == "batch_norm_inference" && op.inputs_size() == 5));
}

bool IsRelu(const proto::Op& op) {
  return op.type() == "activation" && AttributesOf(op).Text("function") == "relu";
}

}  // namespace

proto::Program Prune(const proto::Program& program, const Names& fetches) {
  std::unordered_set<std::string> needed(fetches.begin(), fetches.end());
  const auto is_needed = [&](const std::string& name) { return needed.contains(name); };
  proto::Program pruned;
  for (const proto::Op& op : std::views::reverse(program.ops())) {
    if (!op.outputs().empty() && std::ranges::none_of(op.outputs(), is_needed)) continue;
    needed.insert(op.inputs().begin(), op.inputs().end());
    needed.insert(op.outputs().begin(), op.outputs().end());
    *pruned.add_ops() = op;
  }
  std::reverse(pruned.mutable_ops()->pointer_begin(), pruned.mutable_ops()->pointer_end());
  for (const proto::Variable& variable : program.variables()) {
    if (is_needed(variable.name())) *pruned.add_variables() = variable;
  }
  return pruned;
}

proto::Program Fuse(const proto::Program& program, const Names& fetches) {
  Builder pruned(Prune(program, fetches));
  proto::Program fused = pruned.program();
  fused.clear_ops();
  std::unordered_map<std::string, int> readers;
  for (const std::string& fetch : fetches) ++readers[fetch];
  for (const proto::Op& op : pruned.program().ops()) {
    for (const std::string& input : op.inputs()) ++readers[input];
  }

  // A fused op stands where its last member stood, since a residual may not exist before that.
  std::vector<proto::Op> ops;
  std::unordered_map<std::string, size_t> writers;
  for (proto::Op op : pruned.program().ops()) {
    for (int input = 0; input < op.inputs_size(); ++input) {
      const auto writer = writers.find(op.inputs(input));
      if (writer == writers.end() || readers[op.inputs(input)] != 1) continue;
      proto::Op& before = ops[writer->second];
      if (IsRelu(op) && TakesRelu(before)) {
        *before.add_attributes() = Setting("relu", true).attribute();
      } else if (op.type() == "add" && TakesResidual(before) &&
                 pruned.shape(op.inputs(0)) == pruned.shape(op.inputs(1))) {
        before.add_inputs(op.inputs(1 - input));
      } else {
        continue;
      }
      before.set_outputs(0, op.outputs(0));
      op = std::exchange(before, {});
      break;
    }
    writers[op.outputs(0)] = ops.size();
    ops.push_back(std::move(op));
  }
  for (proto::Op& op : ops) {
    if (!op.type().empty()) *fused.add_ops() = std::move(op);
  }
  return Prune(fused, fetches);
}

}  // namespace oarlock::graph
