#include "graph/autodiff.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "graph/op.h"

namespace oarlock::graph {

Names Differentiate(Builder& builder, const std::string& output, const std::string& seed,
                    const Names& variables) {
  std::unordered_set<std::string> varying(variables.begin(), variables.end());
  const auto varies = [&](const std::string& name) { return varying.contains(name); };
  for (const proto::Op& op : builder.program().ops()) {
    if (std::ranges::any_of(op.inputs(), varies)) varying.insert(op.outputs(0));
  }

  std::unordered_map<std::string, std::string> gradients = {{output, seed}};
  for (int index = builder.program().ops_size() - 1; index >= 0; --index) {
    const proto::Op op = builder.program().ops(index);
    const auto dy = gradients.find(op.outputs(0));
    if (dy == gradients.end() || !varies(op.outputs(0))) continue;

    Backward backward = {.builder = builder,
                         .type = op.type(),
                         .inputs = {op.inputs().begin(), op.inputs().end()},
                         .outputs = {op.outputs().begin(), op.outputs().end()},
                         .attributes = AttributesOf(op),
                         .dy = dy->second};
    for (const proto::Attribute& attribute : op.attributes()) {
      backward.settings.emplace_back(attribute);
    }
    const auto rule = DefinitionOf(op.type()).gradient;
    OARLOCK_CHECK(rule != nullptr);
    builder.SetScope(fmt::format("d({})", op.scope()));
    const Names shares = rule(backward);
    for (size_t input = 0; input < shares.size(); ++input) {
      if (shares[input].empty() || !varies(op.inputs(input))) continue;
      std::string& sum = gradients[op.inputs(input)];
      sum = sum.empty() ? shares[input] : builder.Emit("add", {sum, shares[input]});
    }
  }

  Names result;
  for (const std::string& variable : variables) result.push_back(gradients[variable]);
  return result;
}

}  // namespace oarlock::graph
