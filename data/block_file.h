// A parsed file in the cache: its rows, then its index, then the index's size and checksum. The
// index has a checksum for each block of the rows, so nothing needs to be synced: whatever a crash
// leaves is found out before it is used.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "base/descriptor.h"
#include "base/storage.h"
#include "data/recipe.h"
#include "data/table.h"

namespace oarlock::data {

class BlockWriter {
 public:
  // `file` is empty, and outlives the writer.
  BlockWriter(const Descriptor& file, std::string path) : file_(file), path_(std::move(path)) {}

  // Comes before any rows.
  void SetLayout(DType type, const std::vector<Selection>& selections);
  // Whole rows.
  Status Append(Bytes rows);
  Status Finish(uint64_t origin);

 private:
  Status FlushBlock();
  Status Write(Bytes bytes);

  const Descriptor& file_;
  std::string path_;
  proto::TableIndex index_;
  std::vector<int> label_slices_;
  std::vector<std::byte> block_;
};

// Safe to use from several threads. It outlives the removal of its file.
class BlockFile {
 public:
  // Null unless the file is whole and was made from this origin. Reads only the index.
  static std::unique_ptr<BlockFile> Map(const Descriptor& file, uint64_t origin);
  ~BlockFile();

  const proto::TableIndex& index() const { return index_; }

  // Null if the rows are damaged. Each block is checked when it is first used.
  const std::byte* Verified(RowSpan rows) {
    const auto [first, end] = BlocksOf(rows);
    for (int64_t block = first; block < end; ++block) {
      if (!verified_[block].load(std::memory_order_relaxed) && !Verify(block)) return nullptr;
    }
    return bytes_.data() + rows.begin * row_bytes_;
  }

  // Takes the rows out of this process's memory.
  void Release(RowSpan rows);

  static constexpr int64_t kBlockBytes = int64_t{64} << 10;

 private:
  explicit BlockFile(std::span<std::byte> bytes) : bytes_(bytes) {}

  RowSpan BlocksOf(RowSpan rows) const {
    return {rows.begin * row_bytes_ / kBlockBytes, CeilDiv(rows.end * row_bytes_, kBlockBytes)};
  }
  std::span<std::byte> Block(int64_t block) const;
  bool Verify(int64_t block);

  std::span<std::byte> bytes_;
  proto::TableIndex index_;
  int64_t row_bytes_ = 0;
  std::vector<std::atomic<bool>> verified_;
};

}  // namespace oarlock::data
