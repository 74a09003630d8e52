#pragma once

#include <cstdint>
#include <vector>

#include "base/memory.h"
#include "base/shape.h"
#include "proto/placement.pb.h"

namespace oarlock::pserver {

// Spreads the state among `variables` over pservers, balanced by bytes. Parameters are cut only at
// chunks, and statistics never. A pserver may be left with nothing. Tables go to all, by
// bucket.
proto::Placement Place(const std::vector<proto::Variable>& variables, int pservers);

inline const proto::Variable& VariableOf(const proto::Placement& placement, int piece) {
  return placement.variables(placement.pieces(piece).variable());
}

inline int64_t SizeOf(const proto::Piece& piece) { return piece.end() - piece.begin(); }

inline int64_t DimOf(const proto::Variable& table) { return table.shape(0); }

// The payloads that a PushRows has for each table.
enum RowPayload { kRowIds, kRowGradients, kRowCounts, kRowPayloads };

// Frozen, or out of the loss's reach: its values travel once, and nothing is pushed for it.
inline bool IsConstant(const proto::Variable& variable) {
  return !variable.has_optimizer() && !variable.has_tracking();
}

// The floats that each part pushes for `elements` of a variable: a gradient, or moments, or none.
inline int64_t ContributionSize(const proto::Variable& variable, int64_t elements) {
  return variable.has_optimizer() ? elements : variable.has_tracking() ? 3 * elements : 0;
}

// Combines the contributions of two neighbouring nodes. `result` may be either.
void Combine(const proto::Variable& variable, const float* left, const float* right, int64_t floats,
             float* result);

// The room for so many floats, such that what follows them is aligned.
inline int64_t Padded(int64_t floats) { return RoundUp(floats, kAlignment / sizeof(float)); }

// Messages gather small tensors up to about this size, so that few are sent and yet each can
// travel while the next is computed.
inline constexpr size_t kMessageBytes = size_t{1} << 20;

}  // namespace oarlock::pserver
