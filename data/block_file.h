// A parsed file in the cache: its rows, then its index, then the index's size and checksum. The
// index has a checksum for each block of the rows, so nothing needs to be synced: whatever a crash
// leaves is found out before it is used.
//
// Rows with lists differ in length. They come in groups of 256, each followed by the 64-bit
// positions of its rows and of their end.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "base/descriptor.h"
#include "base/storage.h"
#include "data/recipe.h"
#include "data/row_buffer.h"
#include "data/table.h"

namespace oarlock::data {

class BlockWriter {
 public:
  // `file` is empty, and outlives the writer.
  BlockWriter(const Descriptor& file, std::string path) : file_(file), path_(std::move(path)) {}

  // Comes before any rows.
  void SetLayout(DType type, const std::vector<Selection>& selections);
  // Whole rows with no lists.
  Status Append(Bytes rows);
  Status Append(const RowBuffer& rows);
  void SetUnseen(int slice, const std::vector<std::string>& slots);
  Status Finish(uint64_t origin);

 private:
  // A slice whose values the index describes.
  struct Described {
    int slice;
    bool is_label;
    int64_t offset;
    std::vector<float> values;
  };

  // Counts a row into the index.
  void Describe(const std::byte* row);
  Status EndGroup();
  // Adds to the bytes that the blocks' checksums cover.
  Status Put(Bytes bytes);
  Status WriteBlocks(Bytes bytes);
  Status Write(Bytes bytes);

  const Descriptor& file_;
  std::string path_;
  proto::TableIndex index_;
  int64_t row_bytes_ = 0;
  std::vector<Described> described_;
  bool has_lists_ = false;
  // Where the rows of the unfinished group start.
  std::vector<uint64_t> group_;
  uint64_t position_ = 0;
  std::vector<std::byte> block_;
};

// Safe to use from several threads. It outlives the removal of its file.
class BlockFile {
 public:
  // Null unless the file is whole and was made from this origin. Reads only the index.
  static std::unique_ptr<BlockFile> Map(const Descriptor& file, uint64_t origin);
  ~BlockFile();

  const proto::TableIndex& index() const { return index_; }

  // Null if the row is damaged. Each block is checked when it is first used.
  const std::byte* Row(int64_t row) {
    if (!index_.group_ends().empty()) return RowWithLists(row);
    return Verified({row * row_bytes_, (row + 1) * row_bytes_});
  }

  // Brings the rows into memory and checks them.
  void Warm(RowSpan rows) { Verified(ExtentOf(rows)); }
  // Takes the rows out of this process's memory.
  void Release(RowSpan rows);

  static constexpr int64_t kBlockBytes = int64_t{64} << 10;
  static constexpr int64_t kGroupRows = 256;

 private:
  // Bytes [begin, end).
  struct Extent {
    int64_t begin;
    int64_t end;
  };

  explicit BlockFile(std::span<std::byte> bytes) : bytes_(bytes) {}

  const std::byte* Verified(Extent extent) {
    for (int64_t block = extent.begin / kBlockBytes; block * kBlockBytes < extent.end; ++block) {
      if (!verified_[block].load(std::memory_order_relaxed) && !Verify(block)) return nullptr;
    }
    return bytes_.data() + extent.begin;
  }

  const std::byte* RowWithLists(int64_t row);
  // Of whole groups, where there are lists.
  Extent ExtentOf(RowSpan rows) const;
  std::span<std::byte> Block(int64_t block) const;
  bool Verify(int64_t block);

  std::span<std::byte> bytes_;
  proto::TableIndex index_;
  int64_t row_bytes_ = 0;
  // The bytes before the index.
  int64_t body_bytes_ = 0;
  std::vector<std::atomic<bool>> verified_;
};

}  // namespace oarlock::data
