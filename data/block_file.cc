#include "data/block_file.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <cerrno>
#include <cstring>

namespace oarlock::data {
namespace {

constexpr size_t kWriteBytes = BlockFile::kBlockBytes;

struct Trailer {
  uint64_t index_bytes;
  uint64_t index_checksum;
};

uint64_t Checksum(Bytes bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

}  // namespace

void BlockWriter::SetLayout(DType type, const std::vector<Selection>& selections) {
  index_.set_element_type(static_cast<int>(type));
  for (const Selection& selection : selections) {
    const proto::Input& input = *selection.input;
    if (IsLabel(input) || Has(input, proto::Input::STANDARDIZE)) {
      described_.push_back({index_.slices_size(), IsLabel(input), row_bytes_,
                            std::vector<float>(ElementCount(selection.shape))});
    }
    Slice& slice = *index_.add_slices();
    slice.set_kind(selection.kind);
    slice.mutable_shape()->Add(selection.shape.begin(), selection.shape.end());
    ClearSummary(slice);
    row_bytes_ += SliceBytes(selection.kind, ElementCount(selection.shape), type);
    has_lists_ =
        has_lists_ || selection.kind == Slice::LISTS || selection.kind == Slice::WEIGHTED_LISTS;
  }
}

Status BlockWriter::Append(Bytes rows) {
  for (size_t start = 0; start < rows.size(); start += row_bytes_) Describe(&rows[start]);
  return Put(rows);
}

Status BlockWriter::Append(const RowBuffer& rows) {
  const Bytes bytes = rows.bytes();
  if (!has_lists_) return Append(bytes);
  index_.set_list_bytes(index_.list_bytes() + bytes.size() - rows.starts().size() * row_bytes_);
  size_t done = 0;
  for (const size_t start : rows.starts()) {
    if (group_.size() == BlockFile::kGroupRows) {
      RETURN_IF_ERROR(Put(bytes.subspan(done, start - done)));
      done = start;
      RETURN_IF_ERROR(EndGroup());
    }
    group_.push_back(position_ + start - done);
    Describe(&bytes[start]);
  }
  return Put(bytes.subspan(done));
}

void BlockWriter::SetUnseen(int slice, const std::vector<std::string>& slots) {
  index_.mutable_slices(slice)->mutable_unseen()->Assign(slots.begin(), slots.end());
}

void BlockWriter::Describe(const std::byte* row) {
  for (Described& described : described_) {
    std::vector<float>& values = described.values;
    ConvertToFloat(ElementType(index_), row + described.offset, std::ssize(values), values.data());
    Slice& slice = *index_.mutable_slices(described.slice);
    described.is_label ? Summarize(values, slice) : AddMoments(values, index_.rows(), slice);
  }
  index_.set_rows(index_.rows() + 1);
}

Status BlockWriter::EndGroup() {
  group_.push_back(position_);
  RETURN_IF_ERROR(Put(std::as_bytes(std::span(group_))));
  group_.clear();
  index_.add_group_ends(position_);
  return OkStatus();
}

Status BlockWriter::Put(Bytes bytes) {
  position_ += bytes.size();
  block_.insert(block_.end(), bytes.begin(), bytes.end());
  const size_t whole = block_.size() / kWriteBytes * kWriteBytes;
  RETURN_IF_ERROR(WriteBlocks(Bytes(block_).first(whole)));
  block_.erase(block_.begin(), block_.begin() + whole);
  return OkStatus();
}

Status BlockWriter::Finish(uint64_t origin) {
  if (!group_.empty()) RETURN_IF_ERROR(EndGroup());
  RETURN_IF_ERROR(WriteBlocks(block_));
  index_.set_origin(origin);
  const std::string index = index_.SerializeAsString();
  const Trailer trailer{index.size(), Checksum(BytesOf(index))};
  RETURN_IF_ERROR(Write(BytesOf(index)));
  return Write(std::as_bytes(std::span(&trailer, 1)));
}

Status BlockWriter::WriteBlocks(Bytes bytes) {
  for (size_t start = 0; start < bytes.size(); start += BlockFile::kBlockBytes) {
    index_.add_checksums(Checksum(
        bytes.subspan(start, std::min<size_t>(BlockFile::kBlockBytes, bytes.size() - start))));
  }
  return Write(bytes);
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
  result->body_bytes_ = result->ExtentOf({0, result->index_.rows()}).end;
  if (result->body_bytes_ != body.size() - index.size()) return nullptr;
  result->verified_ = std::vector<std::atomic<bool>>(result->index_.checksums_size());
  return result;
}

BlockFile::~BlockFile() { munmap(bytes_.data(), bytes_.size()); }

const std::byte* BlockFile::RowWithLists(int64_t row) {
  constexpr int64_t kWord = sizeof(uint64_t);
  const int64_t group = row / kGroupRows;
  const int64_t rows_from_here = std::min((group + 1) * kGroupRows, index_.rows()) - row;
  const int64_t place = index_.group_ends(static_cast<int>(group)) - (rows_from_here + 1) * kWord;
  const std::byte* positions = Verified({place, place + 2 * kWord});
  if (positions == nullptr) return nullptr;
  return Verified({Load<int64_t>(positions), Load<int64_t>(positions, 1)});
}

BlockFile::Extent BlockFile::ExtentOf(RowSpan rows) const {
  if (index_.group_ends().empty()) return {rows.begin * row_bytes_, rows.end * row_bytes_};
  const auto start_of = [&](int64_t group) -> int64_t {
    return group == 0 ? 0 : index_.group_ends(static_cast<int>(group - 1));
  };
  return {start_of(rows.begin / kGroupRows), start_of(CeilDiv(rows.end, kGroupRows))};
}

std::span<std::byte> BlockFile::Block(int64_t block) const {
  const int64_t begin = block * kBlockBytes;
  return bytes_.subspan(begin, std::min(kBlockBytes, body_bytes_ - begin));
}

bool BlockFile::Verify(int64_t block) {
  const bool good = Checksum(Block(block)) == index_.checksums(static_cast<int>(block));
  verified_[block].store(good, std::memory_order_relaxed);
  return good;
}

void BlockFile::Release(RowSpan rows) {
  const Extent extent = ExtentOf(rows);
  for (int64_t block = extent.begin / kBlockBytes; block * kBlockBytes < extent.end; ++block) {
    verified_[block].store(false, std::memory_order_relaxed);
  }
  // A page fault maps the pages round it too, which would otherwise stay and add up over an epoch.
  const int64_t begin = std::max<int64_t>(0, extent.begin / kBlockBytes - 1) * kBlockBytes;
  const int64_t end = std::min(body_bytes_, RoundUp(extent.end, kBlockBytes) + kBlockBytes);
  madvise(&bytes_[begin], end - begin, MADV_DONTNEED);
}

}  // namespace oarlock::data
