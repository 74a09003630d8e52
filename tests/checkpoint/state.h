// Small models to save and restore, and safetensors files made by hand.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/shape.h"
#include "base/storage.h"
#include "checkpoint/reader.h"
#include "proto/checkpoint.pb.h"

namespace oarlock::testing {

using Values = std::map<std::string, std::vector<float>>;

using Layout = proto::CheckpointPolicy::Layout;
inline constexpr Layout kPerVariable = proto::CheckpointPolicy::PER_VARIABLE;
inline constexpr Layout kCombined = proto::CheckpointPolicy::COMBINED;
inline constexpr Layout kLayouts[] = {kPerVariable, kCombined};

// Names a test that takes a layout.
inline constexpr auto kLayoutName = [](const auto& info) {
  return info.param == kCombined ? "Combined" : "PerVariable";
};

class State {
 public:
  explicit State(int64_t step) { manifest.set_step(step); }

  // A parameter whose random values depend on its name and the step.
  State& Add(const std::string& name, const Shape& shape,
             const std::vector<std::string>& slots = {});

  // The layout that it is saved in.
  State& In(Layout layout);

  // The manifest, with shards of at most this many chunks.
  StatusOr<proto::Manifest> WriteShards(Storage& storage, const std::string& out,
                                        int64_t generation = 1, int64_t chunks = 1);
  // Returns the checkpoint's path.
  StatusOr<std::string> Save(Storage& storage, const std::string& out, int64_t generation = 1,
                             int64_t chunks = 1);

  proto::Manifest manifest;
  Values values;
};

// Two parameters of one shape, with a slot, and a scalar.
State SmallState(int64_t step);

StatusOr<Values> Restore(Storage& storage, const std::string& path);

// The path of the first shard of a variable.
std::string ShardPath(Storage& storage, const std::string& path, const std::string& variable);

std::vector<int64_t> Steps(Storage& storage, const std::string& out);

std::string SafetensorsFile(std::string_view header, std::string_view data);

template <typename T>
std::string Packed(const std::vector<T>& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(T)};
}

}  // namespace oarlock::testing
