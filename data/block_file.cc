#include "data/block_file.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <cerrno>
#include <cstring>

namespace oarlock::data {
namespace {

struct Trailer {
  uint64_t index_bytes;
  uint64_t index_checksum;
};

uint64_t Checksum(Bytes bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

}  // namespace

void BlockWriter::SetLayout(DType type, const std::vector<Selection>& selections) {
  index_.set_element_type(static_cast<int>(type));
  for (const Selection& selection : selections) {
    if (IsLabel(*selection.input)) label_slices_.push_back(index_.slices_size());
    proto::TableIndex::Slice& slice = *index_.add_slices();
    slice.mutable_shape()->Add(selection.shape.begin(), selection.shape.end());
    ClearSummary(slice);
  }
}

Status BlockWriter::Append(Bytes rows) {
  const int64_t row_bytes = RowBytes(index_);
  const int64_t count = std::ssize(rows) / row_bytes;
  index_.set_rows(index_.rows() + count);
  for (const int slice : label_slices_) {
    const int64_t elements = ElementCount(ShapeOf(index_.slices(slice)));
    const int64_t offset = RowBytes(index_, slice);
    std::vector<float> labels(count * elements);
    for (int64_t row = 0; row < count; ++row) {
      ConvertToFloat(ElementType(index_), &rows[row * row_bytes + offset], elements,
                     &labels[row * elements]);
    }
    Summarize(labels, *index_.mutable_slices(slice));
  }
  while (!rows.empty()) {
    const Bytes part = rows.first(std::min(rows.size(), BlockFile::kBlockBytes - block_.size()));
    block_.insert(block_.end(), part.begin(), part.end());
    rows = rows.subspan(part.size());
    if (block_.size() == BlockFile::kBlockBytes) RETURN_IF_ERROR(FlushBlock());
  }
  return OkStatus();
}

Status BlockWriter::Finish(uint64_t origin) {
  if (!block_.empty()) RETURN_IF_ERROR(FlushBlock());
  index_.set_origin(origin);
  const std::string index = index_.SerializeAsString();
  const Trailer trailer{index.size(), Checksum(BytesOf(index))};
  RETURN_IF_ERROR(Write(BytesOf(index)));
  return Write(std::as_bytes(std::span(&trailer, 1)));
}

Status BlockWriter::FlushBlock() {
  index_.add_checksums(Checksum(block_));
  RETURN_IF_ERROR(Write(block_));
  block_.clear();
  return OkStatus();
}

Status BlockWriter::Write(Bytes bytes) {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = write(file_.get(), &bytes[done], bytes.size() - done);
    if (count >= 0) {
      done += count;
    } else if (errno != EINTR) {
      return SystemError(path_);
    }
  }
  return OkStatus();
}

std::unique_ptr<BlockFile> BlockFile::Map(const Descriptor& file, uint64_t origin) {
  struct stat facts{};
  if (fstat(file.get(), &facts) != 0 || facts.st_size < sizeof(Trailer)) return nullptr;
  void* mapping = mmap(nullptr, facts.st_size, PROT_READ, MAP_SHARED, file.get(), 0);
  if (mapping == MAP_FAILED) return nullptr;
  std::unique_ptr<BlockFile> result(
      new BlockFile({static_cast<std::byte*>(mapping), static_cast<size_t>(facts.st_size)}));

  const Bytes body = result->bytes_.first(facts.st_size - sizeof(Trailer));
  Trailer trailer{};
  std::memcpy(&trailer, body.data() + body.size(), sizeof(trailer));
  if (trailer.index_bytes > body.size()) return nullptr;
  const Bytes index = body.last(trailer.index_bytes);
  if (Checksum(index) != trailer.index_checksum ||
      !result->index_.ParseFromArray(index.data(), static_cast<int>(index.size())) ||
      result->index_.origin() != origin) {
    return nullptr;
  }
  result->row_bytes_ = RowBytes(result->index_);
  if (result->index_.rows() * result->row_bytes_ != body.size() - index.size()) return nullptr;
  result->verified_ = std::vector<std::atomic<bool>>(result->index_.checksums_size());
  return result;
}

BlockFile::~BlockFile() { munmap(bytes_.data(), bytes_.size()); }

std::span<std::byte> BlockFile::Block(int64_t block) const {
  const int64_t begin = block * kBlockBytes;
  return bytes_.subspan(begin, std::min(kBlockBytes, index_.rows() * row_bytes_ - begin));
}

bool BlockFile::Verify(int64_t block) {
  const bool good = Checksum(Block(block)) == index_.checksums(static_cast<int>(block));
  verified_[block].store(good, std::memory_order_relaxed);
  return good;
}

void BlockFile::Release(RowSpan rows) {
  const auto [first, end] = BlocksOf(rows);
  for (int64_t block = first; block < end; ++block) {
    verified_[block].store(false, std::memory_order_relaxed);
    madvise(Block(block).data(), Block(block).size(), MADV_DONTNEED);
  }
}

}  // namespace oarlock::data
