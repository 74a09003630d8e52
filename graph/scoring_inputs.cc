#include "graph/scoring_inputs.h"

#include <algorithm>
#include <set>
#include <string>

namespace oarlock::graph {
namespace {

// An embedding with no `in` takes the only input of ids, which may be the one that groups.
void RemoveUsed(const google::protobuf::RepeatedPtrField<proto::Layer>& layers,
                const std::string& group, std::set<std::string>& unused) {
  for (const proto::Layer& layer : layers) {
    for (const std::string& input : layer.in()) unused.erase(input);
    if (layer.op() == "embedding" && layer.in().empty()) unused.erase(group);
    RemoveUsed(layer.layers(), group, unused);
    RemoveUsed(layer.shortcut(), group, unused);
  }
}

}  // namespace

proto::Job WithoutScoringInputs(proto::Job job) {
  std::set<std::string> unused = {job.group_by()};
  for (const proto::Loss& loss : job.loss()) unused.insert(loss.example_weight());
  RemoveUsed(job.model(), job.group_by(), unused);
  auto& inputs = *job.mutable_data()->mutable_inputs();
  const auto removed = std::ranges::remove_if(inputs, [&](const proto::Input& input) {
    return unused.contains(input.name()) && input.type() != proto::Input::LABEL;
  });
  inputs.erase(removed.begin(), removed.end());
  job.clear_metrics();
  job.clear_group_by();
  return job;
}

}  // namespace oarlock::graph
