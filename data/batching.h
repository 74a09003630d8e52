#pragma once

#include <algorithm>
#include <cstdint>

#include "base/shape.h"
#include "data/dataset.h"

namespace oarlock::data {

// Cuts epochs into batches, and batches into parts. The last batch of an epoch may be short, and
// a part may be empty.
struct Batching {
  int64_t rows;
  int64_t batch_size;
  int parts;

  int64_t steps_per_epoch() const { return CeilDiv(rows, batch_size); }

  // The batch of the update that follows `step` completed ones.
  Range Batch(int64_t step) const {
    const int64_t begin = step % steps_per_epoch() * batch_size;
    return {step / steps_per_epoch(), begin, std::min(batch_size, rows - begin)};
  }

  Range Part(int64_t step, int part) const {
    const Range batch = Batch(step);
    const int64_t first = batch.rows * part / parts;
    return {batch.epoch, batch.begin + first, batch.rows * (part + 1) / parts - first};
  }

  // The examples that the first `step` updates see.
  int64_t ExamplesBefore(int64_t step) const {
    const Range batch = Batch(step);
    return batch.epoch * rows + batch.begin;
  }
};

}  // namespace oarlock::data
