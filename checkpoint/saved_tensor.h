// The tensors that a variable is saved as.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/shape.h"
#include "base/status.h"
#include "proto/checkpoint.pb.h"

namespace oarlock::checkpoint {

inline constexpr int kMostSlots = 64;
inline constexpr int64_t kMostTableDim = kChunkElements;

struct SavedTensor {
  // Only a table has those after kSlot, which are integers.
  enum class Role { kValues, kSlot, kIds, kSteps, kSightedIds, kSightedCounts, kSightedSteps };

  std::string name;
  Role role;
  Shape shape;
  // For kSlot, which of the variable's.
  int slot = 0;

  bool integer() const { return role > Role::kSlot; }
  // Whether it goes row for row with the ids not yet admitted.
  bool sighted() const { return role >= Role::kSightedIds; }
  // As safetensors names it.
  const char* type() const;
  int64_t bytes() const;
};

inline bool IsTable(const proto::Variable& variable) {
  return variable.kind() == proto::Variable::TABLE;
}

// "T/ids". Not for a slot.
std::string TableTensorName(const std::string& table, SavedTensor::Role role);

// The tensor whose ids say what the rows of this one of a table are.
std::string IdsName(const std::string& table, const SavedTensor& tensor);

// In the order of a shard's file: integers first, so that all are aligned, and ids before the
// tensors that go with them. A table's have no rows here. Bad input if one cannot be stored.
StatusOr<std::vector<SavedTensor>> TensorsOf(const proto::Variable& variable);

// The same, with the shapes that they have in this shard, whose own `tensors` play no part.
StatusOr<std::vector<SavedTensor>> TensorsIn(const proto::Variable& variable,
                                             const proto::ShardFile& shard);

// Those of all the saved ones of these variables. Bad input if two could ever share a name.
StatusOr<std::vector<SavedTensor>> SavedTensors(
    const google::protobuf::RepeatedPtrField<proto::Variable>& variables);

}  // namespace oarlock::checkpoint
