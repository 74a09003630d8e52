#include "checkpoint/index.h"

#include <algorithm>

#include "base/ids.h"
#include "checkpoint/integrity.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/writer.h"

namespace oarlock::checkpoint {
namespace {

using Role = SavedTensor::Role;

// `numbers` are the variable's shards, in order.
Status CheckCovered(const proto::Manifest& manifest, const proto::Variable& variable,
                    const std::vector<int>& numbers) {
  const std::string& name = variable.name();
  const char* unit = IsTable(variable) ? "bucket" : "element";
  const int64_t total = IsTable(variable) ? kBuckets : ElementCount(ShapeOf(variable));
  int64_t covered = 0;
  for (const int number : numbers) {
    const proto::ShardFile& shard = manifest.shards(number);
    if (shard.end() > total) {
      return BadInput("a shard runs past the {} {}s of '{}'", total, unit, name);
    }
    if (shard.begin() < covered) {
      return BadInput("two shards hold {} {} of '{}'", unit, shard.begin(), name);
    }
    if (shard.begin() > covered) break;
    covered = shard.end();
  }
  if (covered < total) return BadInput("no shard holds {} {} of '{}'", unit, covered, name);
  return OkStatus();
}

// Puts a shard's tensors after those of the variable's earlier shards.
Status Append(const proto::ShardFile& shard, int number, bool table, TensorIndex& index) {
  const std::vector<SavedTensor>& tensors = index.shards[number];
  if (!std::ranges::equal(tensors, shard.tensors(), {}, &SavedTensor::name,
                          &proto::ShardFile::Tensor::name)) {
    return BadInput("a shard of '{}' does not list that variable's tensors", shard.variable());
  }
  for (int i = 0; const SavedTensor& tensor : tensors) {
    const std::string& checksums = shard.tensors(i++).checksums();
    if (checksums.size() != CeilDiv(tensor.bytes(), kChunkBytes) * kChecksumBytes) {
      return BadInput("a shard lacks a checksum for each chunk of '{}'", tensor.name);
    }
    auto& [encoding, extents, bucket_sizes] = index.places.at(tensor.name);
    extents.push_back({encoding.bytes, encoding.bytes + tensor.bytes(), number, checksums});
    encoding.bytes += tensor.bytes();
    if (!table) continue;
    Shape& shape = index.shapes.at(tensor.name);
    shape[0] += tensor.shape[0];
    RETURN_IF_ERROR(CheckTensor(tensor.name, shape));
    if (tensor.role == Role::kIds || tensor.role == Role::kSightedIds) {
      const auto& sizes = tensor.sighted() ? shard.sighted() : shard.rows();
      bucket_sizes.insert(bucket_sizes.end(), sizes.begin(), sizes.end());
    }
  }
  return OkStatus();
}

Status AddVariable(const proto::Manifest& manifest, const proto::Variable& variable,
                   std::vector<int>& numbers, TensorIndex& index) {
  std::ranges::sort(numbers, {}, [&](int number) {
    return std::pair(manifest.shards(number).begin(), manifest.shards(number).end());
  });
  for (const int number : numbers) {
    ASSIGN_OR_RETURN(index.shards[number], TensorsIn(variable, manifest.shards(number)));
  }
  RETURN_IF_ERROR(CheckCovered(manifest, variable, numbers));
  for (const int number : numbers) {
    RETURN_IF_ERROR(Append(manifest.shards(number), number, IsTable(variable), index));
  }
  return OkStatus();
}

}  // namespace

StatusOr<TensorIndex> IndexTensors(const proto::Manifest& manifest) {
  TensorIndex index;
  ASSIGN_OR_RETURN(const std::vector<SavedTensor> tensors, SavedTensors(manifest.variables()));
  for (const SavedTensor& tensor : tensors) {
    index.shapes[tensor.name] = tensor.shape;
    index.places[tensor.name].encoding.type = tensor.type();
  }
  index.shards.resize(manifest.shards_size());
  std::map<std::string_view, std::vector<int>> unclaimed;
  for (int number = 0; number < manifest.shards_size(); ++number) {
    unclaimed[manifest.shards(number).variable()].push_back(number);
  }
  for (const proto::Variable& variable : manifest.variables()) {
    if (!IsSaved(variable)) continue;
    RETURN_IF_ERROR(AddVariable(manifest, variable, unclaimed[variable.name()], index));
    unclaimed.erase(variable.name());
  }
  if (unclaimed.empty()) return index;
  return BadInput("a shard holds '{:.200}', which is no saved variable", unclaimed.begin()->first);
}

}  // namespace oarlock::checkpoint
