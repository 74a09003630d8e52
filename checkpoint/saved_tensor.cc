#include "checkpoint/saved_tensor.h"

#include <array>
#include <set>

#include "checkpoint/safetensors.h"
#include "checkpoint/table.h"
#include "checkpoint/writer.h"

namespace oarlock::checkpoint {
namespace {

using Role = SavedTensor::Role;

constexpr std::array kPolicyRoles = {Role::kSteps, Role::kSightedIds, Role::kSightedCounts,
                                     Role::kSightedSteps};

bool Keeps(const proto::Variable& table, Role policy_role) {
  return policy_role == Role::kSteps ? Evicts(table) : Admits(table);
}

// All but its slots.
StatusOr<std::vector<SavedTensor>> TableTensors(const proto::Variable& table) {
  if (table.shape_size() != 1 || table.shape(0) < 1 || table.shape(0) > kMostTableDim) {
    return BadInput("the table '{:.200}' has rows of shape {}; its dim must be from 1 to {}",
                    table.name(), ShapeText(ShapeOf(table)), kMostTableDim);
  }
  std::vector<SavedTensor> tensors;
  const auto add = [&](Role role, Shape shape) {
    tensors.push_back({TableTensorName(table.name(), role), role, std::move(shape)});
  };
  add(Role::kIds, {0});
  for (const Role role : kPolicyRoles) {
    if (Keeps(table, role)) add(role, {0});
  }
  add(Role::kValues, {0, table.shape(0)});
  return tensors;
}

StatusOr<int64_t> TotalOf(const google::protobuf::RepeatedField<int64_t>& sizes, int64_t buckets) {
  if (sizes.size() != buckets) {
    return BadInput("counts the ids of {} buckets, not {}", sizes.size(), buckets);
  }
  int64_t total = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > kMostElements) return BadInput("cannot hold {} ids in a bucket", size);
    total += size;
  }
  return total;
}

Status SetRows(const proto::Variable& table, const proto::ShardFile& shard,
               std::vector<SavedTensor>& tensors) {
  if (shard.begin() < 0 || shard.end() < shard.begin() || shard.end() > kBuckets) {
    return BadInput("cannot hold buckets {} to {}", shard.begin(), shard.end());
  }
  const int64_t buckets = shard.end() - shard.begin();
  ASSIGN_OR_RETURN(const int64_t rows, TotalOf(shard.rows(), buckets));
  ASSIGN_OR_RETURN(const int64_t sighted, TotalOf(shard.sighted(), Admits(table) ? buckets : 0));
  for (SavedTensor& tensor : tensors) {
    tensor.shape[0] = tensor.sighted() ? sighted : rows;
    RETURN_IF_ERROR(WithContext(CheckTensor(tensor.name, tensor.shape), "is too large"));
  }
  return OkStatus();
}

Status SetElements(const proto::ShardFile& shard, std::vector<SavedTensor>& tensors) {
  if (shard.begin() < 0 || shard.begin() % kChunkElements != 0 || shard.end() < shard.begin() ||
      shard.end() > kMostElements) {
    return BadInput("cannot hold elements {} to {}", shard.begin(), shard.end());
  }
  const int64_t count = shard.end() - shard.begin();
  for (SavedTensor& tensor : tensors) {
    if (count != ElementCount(tensor.shape)) tensor.shape = {count};
  }
  return OkStatus();
}

}  // namespace

const char* SavedTensor::type() const { return integer() ? kInt64Type : kFloat32Type; }

int64_t SavedTensor::bytes() const {
  return ElementCount(shape) * (integer() ? sizeof(int64_t) : sizeof(float));
}

bool IsSaved(const proto::Variable& variable) {
  return variable.kind() == proto::Variable::PARAMETER ||
         variable.kind() == proto::Variable::STATISTIC || IsTable(variable);
}

std::string SlotTensorName(const std::string& variable, const std::string& slot) {
  return fmt::format("{}/{}", variable, slot);
}

std::string TableTensorName(const std::string& table, Role role) {
  // By role.
  constexpr std::array kEndings = {
      "values", "", "ids", "steps", "sighted_ids", "sighted_counts", "sighted_steps"};
  OARLOCK_CHECK(role != Role::kSlot);
  return SlotTensorName(table, kEndings[static_cast<int>(role)]);
}

std::string IdsName(const std::string& table, const SavedTensor& tensor) {
  return TableTensorName(table, tensor.sighted() ? Role::kSightedIds : Role::kIds);
}

StatusOr<std::vector<SavedTensor>> TensorsOf(const proto::Variable& variable) {
  if (variable.slots_size() > kMostSlots) {
    return BadInput("'{:.200}' has {} slots; the limit is {}", variable.name(),
                    variable.slots_size(), kMostSlots);
  }
  std::vector<SavedTensor> tensors = {{variable.name(), Role::kValues, ShapeOf(variable)}};
  if (IsTable(variable)) {
    ASSIGN_OR_RETURN(tensors, TableTensors(variable));
  }
  const Shape shape = tensors.back().shape;
  for (int i = 0; i < variable.slots_size(); ++i) {
    const proto::Slot& slot = variable.slots(i);
    tensors.push_back({SlotTensorName(variable.name(), slot.name()), Role::kSlot,
                       IsTable(variable) && slot.row_wise() ? Shape{0, 1} : shape, i});
  }
  for (const SavedTensor& tensor : tensors) RETURN_IF_ERROR(CheckTensor(tensor.name, tensor.shape));
  return tensors;
}

StatusOr<std::vector<SavedTensor>> TensorsIn(const proto::Variable& variable,
                                             const proto::ShardFile& shard) {
  ASSIGN_OR_RETURN(std::vector<SavedTensor> tensors, TensorsOf(variable));
  const Status set =
      IsTable(variable) ? SetRows(variable, shard, tensors) : SetElements(shard, tensors);
  if (!set.ok()) return BadInput("a shard of '{}' {}", variable.name(), MessageOf(set));
  return tensors;
}

StatusOr<std::vector<SavedTensor>> SavedTensors(
    const google::protobuf::RepeatedPtrField<proto::Variable>& variables) {
  std::vector<SavedTensor> all;
  std::set<std::string> taken;
  const auto take = [&](const std::string& name) {
    if (taken.insert(name).second) return OkStatus();
    return BadInput("two variables or slots would be saved as '{}'; rename one", name);
  };
  for (const proto::Variable& variable : variables) {
    if (!IsSaved(variable)) continue;
    ASSIGN_OR_RETURN(std::vector<SavedTensor> tensors, TensorsOf(variable));
    RETURN_IF_ERROR(CheckTensorCount(all.size() + tensors.size()));
    for (SavedTensor& tensor : tensors) {
      RETURN_IF_ERROR(take(tensor.name));
      all.push_back(std::move(tensor));
    }
    if (!IsTable(variable)) continue;
    // Its shards go by its own name, and a resume may change its policy.
    RETURN_IF_ERROR(take(variable.name()));
    for (const Role role : kPolicyRoles) {
      if (!Keeps(variable, role)) RETURN_IF_ERROR(take(TableTensorName(variable.name(), role)));
    }
  }
  return all;
}

}  // namespace oarlock::checkpoint
