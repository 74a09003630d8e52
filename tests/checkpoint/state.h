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
#include "checkpoint/table.h"
#include "proto/checkpoint.pb.h"

namespace oarlock::testing {

// An integer is four floats here, one for each 16 bits.
using Values = std::map<std::string, std::vector<float>>;

using Layout = proto::CheckpointPolicy::Layout;
inline constexpr Layout kPerVariable = proto::CheckpointPolicy::PER_VARIABLE;
inline constexpr Layout kCombined = proto::CheckpointPolicy::COMBINED;
inline constexpr Layout kLayouts[] = {kPerVariable, kCombined};

// Names a test that takes a layout.
inline constexpr auto kLayoutName = [](const auto& info) {
  return info.param == kCombined ? "Combined" : "PerVariable";
};

// Ids that count up from `first`.
std::vector<uint64_t> IdsFrom(uint64_t first, size_t count);

// With the slot "m" and the row-wise slot "r". It evicts, and counts sightings.
proto::Variable FullTable(const std::string& name, int64_t dim);

// The rows of those of these ids that are of these buckets, in order, with all that the table
// keeps. Each one's numbers depend only on its id. As many other ids are sighted.
checkpoint::TableRows RowsOf(const proto::Variable& table, std::vector<uint64_t> ids,
                             BucketRange buckets = {});

class State {
 public:
  explicit State(int64_t step) { manifest.set_step(step); }

  // A parameter whose random values depend on its name and the step.
  State& Add(const std::string& name, const Shape& shape,
             const std::vector<std::string>& slots = {});

  // A table with RowsOf these ids.
  State& AddTable(const proto::Variable& table, const std::vector<uint64_t>& ids);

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
  std::map<std::string, std::vector<uint64_t>> table_ids;
  // Each writes a shard of each table.
  int pservers = 2;
};

// Two parameters of one shape, with a slot, and a scalar.
State SmallState(int64_t step);

// And a table of a few rows.
State SmallStateWithTable(int64_t step);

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
