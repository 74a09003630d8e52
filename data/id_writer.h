#pragma once

#include <span>

#include "data/dataset.h"
#include "data/table.h"

namespace oarlock::data {

// Turns one slice of stored rows into a model's ids.
class IdWriter {
 public:
  IdWriter(const proto::TableIndex& index, int slice);

  // Leaves a batch of no examples, which keeps its memory.
  static void Clear(IdBatch& batch);

  // Fails only where the batch would have more ids than its offsets can count.
  Status Append(std::span<const std::byte* const> rows, IdBatch& batch) const;

 private:
  void AppendSingles(std::span<const std::byte* const> rows, int32_t* offsets,
                     IdBatch& batch) const;
  void AppendLists(const std::byte* row, int32_t* offsets, IdBatch& batch) const;
  int64_t MostIds(std::span<const std::byte* const> rows) const;

  Slice::Kind kind_;
  int64_t offset_;
  int64_t bytes_;
  int64_t slots_;
};

}  // namespace oarlock::data
