#include "data/id_writer.h"

#include "base/shape.h"

namespace oarlock::data {

IdWriter::IdWriter(const proto::TableIndex& index, int slice)
    : kind_(index.slices(slice).kind()),
      offset_(RowBytes(index, slice)),
      bytes_(RowBytes(index, slice + 1) - offset_),
      slots_(ElementCount(ShapeOf(index.slices(slice)))) {}

void IdWriter::Clear(IdBatch& batch) {
  batch.offsets.assign(1, 0);
  batch.ids.clear();
  batch.values.clear();
}

Status IdWriter::Append(std::span<const std::byte* const> rows, IdBatch& batch) const {
  const int64_t most = std::ssize(batch.ids) + MostIds(rows);
  if (most > INT32_MAX) {
    return BadInput("a batch has over {} ids in one input; lower train.batch_size", INT32_MAX);
  }
  // The end of the last slot so far.
  const size_t last = batch.offsets.size() - 1;
  batch.offsets.resize(last + 1 + rows.size() * slots_);
  batch.ids.resize(most);
  if (kind_ == Slice::WEIGHTED_LISTS) batch.values.resize(most);
  if (kind_ == Slice::IDS) {
    AppendSingles(rows, &batch.offsets[last], batch);
  } else {
    for (size_t i = 0; i < rows.size(); ++i) {
      AppendLists(rows[i], &batch.offsets[last + i * slots_], batch);
    }
  }
  batch.ids.resize(batch.offsets.back());
  return OkStatus();
}

int64_t IdWriter::MostIds(std::span<const std::byte* const> rows) const {
  if (kind_ == Slice::IDS) return std::ssize(rows) * slots_;
  int64_t count = 0;
  for (const std::byte* row : rows) {
    __builtin_prefetch(row + Load<uint32_t>(row + offset_));
    for (int64_t slot = 0; slot < slots_; ++slot) count += Load<uint32_t>(row + offset_, 1 + slot);
  }
  return count;
}

void IdWriter::AppendSingles(std::span<const std::byte* const> rows, int32_t* offsets,
                             IdBatch& batch) const {
  const int64_t slots = slots_;
  uint64_t* ids = batch.ids.data();
  int32_t count = *offsets;
  for (size_t i = 0; i < rows.size(); ++i) {
    PrefetchAhead(rows, i, offset_, bytes_);
    const std::byte* stored = rows[i] + offset_;
    const std::byte* flags = stored + slots * sizeof(uint64_t);
    // With no branch on an empty cell: the next id overwrites its place.
    for (size_t slot = 0; slot < slots; ++slot) {
      ids[count] = Load<uint64_t>(stored, slot);
      count += Load<uint32_t>(flags, slot / kFlagBits) >> slot % kFlagBits & 1;
      *++offsets = count;
    }
  }
}

void IdWriter::AppendLists(const std::byte* row, int32_t* offsets, IdBatch& batch) const {
  for (int64_t slot = 0; slot < slots_; ++slot) {
    offsets[slot + 1] = offsets[slot] + Load<int32_t>(row + offset_, 1 + slot);
  }
  const std::byte* entry = row + Load<uint32_t>(row + offset_);
  for (int32_t i = offsets[0]; i < offsets[slots_]; ++i) {
    batch.ids[i] = Load<uint64_t>(entry);
    entry += sizeof(uint64_t);
    if (kind_ != Slice::WEIGHTED_LISTS) continue;
    batch.values[i] = Load<float>(entry);
    entry += sizeof(float);
  }
}

}  // namespace oarlock::data
