// Turns a job's list of layers into ops: names, nesting, repetition and sharing.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/layer.h"

namespace oarlock::graph {

// An input or a layer, by its full name.
struct NamedValue {
  std::string name;
  std::string op;
  Value value;
};

// Whether a loss weighs its examples by this input, which is then no default feature or label.
bool IsExampleWeight(const proto::Job& job, const std::string& input);

class Network {
 public:
  Network(Builder& builder, const proto::Job& job, Mode mode)
      : builder_(builder), job_(job), mode_(mode) {}

  // The field must outlive the network and its values.
  Status AddInput(const data::Field& field);

  // Adds the job's layers and returns the last one's output. Errors start with their place.
  StatusOr<Value> AddLayers();

  // Looks in the block at `scope`, then outward. The error reads "'x', which does not exist...".
  StatusOr<Value> Find(const std::string& name, const std::string& scope = "") const;

  // In the order of their completion.
  const std::vector<NamedValue>& values() const { return values_; }
  const TrackedMoments& moments() const { return moments_; }
  const std::vector<Lookup>& lookups() const { return lookups_; }

 private:
  struct Entry {
    Value value;
    std::string owner;
  };

  StatusOr<const Entry*> FindEntry(const std::string& name, std::string scope) const;
  Status Name(const std::string& path, const std::string& op, const Value& value,
              const std::string& owner);

  StatusOr<std::string> Standardize(const data::Field& field);
  // What a layer with no `in` takes, given the layer above or, for the first, every feature.
  StatusOr<Value> DefaultInput(const std::string& op, std::vector<Value> above) const;

  using Layers = google::protobuf::RepeatedPtrField<proto::Layer>;
  StatusOr<Value> AddList(const Layers& layers, const std::string& scope,
                          const Ownership& ownership, std::vector<Value> above);
  StatusOr<Value> AddLayer(const proto::Layer& layer, LayerContext& context,
                           const std::string& scope);
  StatusOr<Value> AddOnce(const proto::Layer& layer, const LayerDefinition& definition,
                          LayerContext& context);
  StatusOr<Value> AddBlock(const proto::Layer& layer, LayerContext& context);

  Builder& builder_;
  const proto::Job& job_;
  const Mode mode_;
  std::vector<Value> features_;
  std::map<std::string, Entry> entries_;
  std::vector<NamedValue> values_;
  TrackedMoments moments_;
  std::vector<Lookup> lookups_;
  // The error that is on its way out already has its place.
  bool located_ = false;
};

}  // namespace oarlock::graph
