#include "graph/op.h"

#include <algorithm>

namespace oarlock::graph {

Settings Backward::SettingsWith(Setting extra) const {
  Settings all = settings;
  std::erase_if(all, [](const Setting& setting) { return setting.attribute().name() == "relu"; });
  all.push_back(std::move(extra));
  return all;
}

std::string Backward::BeforeRelu() const {
  if (!attributes.Flag("relu")) return dy;
  return builder.Emit("activation_grad", {outputs[0], dy}, {{"function", "relu"}, {"alpha", 0.0}});
}

std::string Backward::SumTo(std::string gradient, const Shape& shape) const {
  const Shape full = builder.shape(gradient);
  for (size_t begin = 0; begin < shape.size(); ++begin) {
    if (shape[begin] == full[begin]) continue;
    size_t end = begin;
    while (end < shape.size() && shape[end] == 1) ++end;
    gradient =
        builder.Emit("reduce", {gradient}, {{"function", "sum"}, {"begin", begin}, {"end", end}});
    begin = end - 1;
  }
  return gradient;
}

const std::vector<OpDefinition>& AllOps() {
  static const auto* const all = [] {
    auto* definitions = new std::vector<OpDefinition>;
    for (const auto family :
         {ElementwiseOps, LossOps, MatrixOps, NormalizationOps, ShapeOps, WindowOps}) {
      std::ranges::move(family(), std::back_inserter(*definitions));
    }
    return definitions;
  }();
  return *all;
}

const OpDefinition& DefinitionOf(const std::string& type) {
  const auto found = std::ranges::find(AllOps(), type, &OpDefinition::type);
  OARLOCK_CHECK(found != AllOps().end());
  return *found;
}

StatusOr<Shapes> ShapeOfFirstInput(const Shapes& inputs, const Attributes& /*attributes*/) {
  return Shapes{inputs[0]};
}

StatusOr<Shapes> ShapeFromAttribute(const Shapes& /*inputs*/, const Attributes& attributes) {
  return Shapes{attributes.Integers("shape")};
}

}  // namespace oarlock::graph
