// Optimizers on host memory. Results depend neither on how a range is split between calls nor on
// the instruction set. Denormals count as zero.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/update_rule.h"
#include "proto/variable.pb.h"

namespace oarlock::kernels {

inline constexpr int kMostSlots = 2;

// The state that this optimizer keeps, under PyTorch's names. Only a table has row-wise slots.
std::vector<proto::Slot> SlotsOf(const proto::Optimizer& optimizer, bool for_table = false);

// The rate of the update that follows `step` completed ones, in a job of `total_steps`.
double LearningRate(const proto::Optimizer& optimizer, int64_t step, int64_t total_steps);

// The constants of that update. The gradient is multiplied by `gradient_scale` before all else.
// `slot_age` is the updates that the slots had seen before step 0.
Update MakeUpdate(const proto::Optimizer& optimizer, int64_t step, int64_t total_steps,
                  double gradient_scale, int64_t slot_age = 0);

// A parameter's values, then its slots in the order of SlotsOf.
using State = std::array<float*, 1 + kMostSlots>;

// Reads `source` and writes `target`, which may be the same. No pointer need be aligned.
void ApplyUpdate(const Update& update, const float* gradient, const State& source,
                 const State& target, int64_t count);

struct RowUpdate {
  // The values, then each slot, with no gaps.
  float* row;
  const float* gradient;
};

// Updates distinct rows of `dim` values in place, to the bits that ApplyUpdate would give them.
// `row_wise` is for Adagrad whose slot is one number a row, which sums the gradient's mean square.
void ApplyRowUpdates(const Update& update, int64_t dim, bool row_wise,
                     std::span<const RowUpdate> rows);

}  // namespace oarlock::kernels
