// What defines a layer: its keys, and the ops that it stands for. docs/layers.md describes each.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "graph/builder.h"
#include "graph/lookup.h"
#include "graph/options.h"
#include "proto/job.pb.h"

namespace oarlock::data {
struct Field;
}  // namespace oarlock::data

namespace oarlock::graph {

enum class Mode { kTraining, kInference };

// A layer's input or output. Users see channels on axis 1, as in PyTorch, while kernels are fastest
// with them last; a value is transposed only where it passes between the two.
struct Value {
  std::string variable;
  bool channels_last = false;
  // For a sequence, [batch, positions, ...]: the variable that is 1 at the positions with an id.
  std::string mask;
  // For an input of ids, which has no variable.
  const data::Field* ids = nullptr;
};

// Whose parameters a layer uses, and how they are trained. Nested layers inherit it.
struct Ownership {
  // Parameters are named "<owner>.<role>".
  std::string owner;
  // They exist already.
  bool shared = false;
  // Null where they are frozen.
  const proto::Optimizer* optimizer = nullptr;
};

// A statistic, and the variable with the moments of each batch that it follows.
using TrackedMoments = std::vector<std::pair<std::string, std::string>>;

// One layer while it is being built. Axes and shapes here are the user's unless they say otherwise.
struct LayerContext {
  Builder& builder;
  Options& options;
  TrackedMoments& moments;
  std::vector<Lookup>& lookups;
  Mode mode;
  uint64_t seed;
  std::string op;
  // The full name: "stage1.0.conv".
  std::string path;
  Ownership ownership;
  std::vector<Value> inputs;

  Shape shape(size_t input = 0) const;
  // Bad input unless the first input has this many axes.
  Status RequireAxes(size_t least, size_t most, const char* form) const;
  // An axis of the first input other than the batch; negative ones count from the end.
  StatusOr<int64_t> Axis(int64_t axis) const;

  StatusOr<std::string> Parameter(const std::string& role, const Shape& shape,
                                  proto::Initializer::Type type, double value);
  // A new parameter or table, trained as this layer's are.
  StatusOr<proto::Variable*> Declare(const std::string& name, proto::Variable::Kind kind,
                                     const Shape& shape, proto::Initializer::Type type,
                                     double value);
  // A linear or convolutional layer's weight and optional bias, as `init` and `bias` say.
  StatusOr<Names> WeightAndBias(const Shape& shape);
  // The op's first output, in the given layout.
  StatusOr<Value> Apply(const std::string& type, const Names& operands,
                        const Settings& settings = {}, bool channels_last = false);
};

Shape UserShape(const Builder& builder, const Value& value);
// The variable that holds `value` in the one layout or the other.
std::string InLayout(Builder& builder, const Value& value, bool channels_last);
inline std::string UserLayout(Builder& builder, const Value& value) {
  return InLayout(builder, value, false);
}
// The variable that holds `value` as [batch, all the rest].
std::string Flattened(Builder& builder, const Value& value);
// Bad input if `value` holds ids. The error reads "'x', which holds ids...".
Status RequireNumbers(const Value& value);
// Where a user's axis is stored.
int64_t StoredAxis(int64_t axis, size_t rank, bool channels_last);

struct LayerDefinition {
  std::string op;
  // Besides those that every layer takes.
  std::vector<std::string> keys;
  StatusOr<Value> (*build)(LayerContext& layer);
  size_t least_inputs = 1;
  size_t most_inputs = 1;
};

inline constexpr size_t kAnyNumber = SIZE_MAX;

// The families, one to a file in layers/.
std::vector<LayerDefinition> ArithmeticLayers();
std::vector<LayerDefinition> EmbeddingLayers();
std::vector<LayerDefinition> InteractionLayers();
std::vector<LayerDefinition> PoolingLayers();
std::vector<LayerDefinition> ShapeLayers();
std::vector<LayerDefinition> WeightedLayers();

// What the `activation` key may name; each is also a layer.
const std::vector<std::string>& ActivationNames();
StatusOr<Value> Activate(LayerContext& layer, const Value& input, const std::string& function);
// Adds or multiplies values, broadcasting axes of size 1. Beside [batch, n], [batch, 1, n] is that.
StatusOr<Value> Combine(LayerContext& layer, const std::string& type, std::vector<Value> values);

}  // namespace oarlock::graph
