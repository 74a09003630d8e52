#include "data/input_stream.h"

#include <isa-l/igzip_lib.h>

#include <algorithm>
#include <cstring>

namespace oarlock::data {
namespace {

constexpr size_t kCompressedBytes = size_t{256} << 10;

// ISA-L returns with the upper halves of the vector registers in use, which slows all later SSE
// code on the thread: threefold, in the loop that converts pixels.
void ClearUpperVectors() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx")) asm volatile("vzeroupper");
#endif
}

}  // namespace

StatusOr<InputStream> InputStream::Open(const std::string& path) {
  auto file = LocalStorage().Open(path);
  if (!file.ok()) return BadInput("{}", MessageOf(file.status()));
  InputStream stream;
  stream.path_ = path;
  stream.file_ = *std::move(file);
  std::string magic;
  RETURN_IF_ERROR(stream.Append(3, magic).status());
  stream.Seek(0);
  if (magic == "\x1f\x8b\x08") {
    stream.compressed_.resize(kCompressedBytes);
    stream.inflater_ = std::make_shared<inflate_state>();
    isal_inflate_init(stream.inflater_.get());
    stream.inflater_->crc_flag = ISAL_GZIP;
    stream.inflater_->next_in = stream.compressed_.data();
  }
  return stream;
}

StatusOr<size_t> InputStream::Read(std::span<std::byte> target) {
  ASSIGN_OR_RETURN(const size_t count, gzipped() ? Inflate(target) : ReadFile(target));
  position_ += count;
  return count;
}

StatusOr<bool> InputStream::Append(size_t count, std::string& text) {
  const size_t size = text.size();
  // Spares a small file the clearing of a large buffer.
  const size_t room = gzipped() ? count : std::min<size_t>(count, file_->size() - position_);
  text.resize(size + room);
  ASSIGN_OR_RETURN(const size_t read, Read(std::as_writable_bytes(std::span(text).subspan(size))));
  text.resize(size + read);
  return read == count;
}

StatusOr<size_t> InputStream::ReadFile(std::span<std::byte> target) {
  const size_t count = std::clamp<int64_t>(file_->size() - file_position_, 0, target.size());
  if (const Status read = file_->ReadAt(file_position_, target.first(count)); !read.ok()) {
    return BadInput("{}", MessageOf(read));
  }
  file_position_ += count;
  return count;
}

// Keeps half of the buffer full, since ISA-L needs a member's header in one piece.
Status InputStream::Refill() {
  inflate_state& state = *inflater_;
  if (state.avail_in >= kCompressedBytes / 2 || file_position_ == file_->size()) return OkStatus();
  std::memmove(compressed_.data(), state.next_in, state.avail_in);
  state.next_in = compressed_.data();
  ASSIGN_OR_RETURN(
      const size_t count,
      ReadFile(std::as_writable_bytes(std::span(compressed_).subspan(state.avail_in))));
  state.avail_in += count;
  return OkStatus();
}

StatusOr<size_t> InputStream::Inflate(std::span<std::byte> target) {
  inflate_state& state = *inflater_;
  state.next_out = reinterpret_cast<uint8_t*>(target.data());
  state.avail_out = target.size();
  while (state.avail_out > 0) {
    RETURN_IF_ERROR(Refill());
    if (state.block_state == ISAL_BLOCK_FINISH) {
      if (state.avail_in == 0) break;
      if (*state.next_in == 0) {  // Padding, as gzip allows.
        ++state.next_in;
        --state.avail_in;
        continue;
      }
      isal_inflate_reset(&state);
    }
    const int result = isal_inflate(&state);
    ClearUpperVectors();
    if (result < 0) {
      return BadInput("{}: the gzip data is damaged ({} before byte {}); fetch the file again",
                      path_,
                      result == ISAL_INCORRECT_CHECKSUM ? "a wrong checksum" : "invalid bytes",
                      file_position_ - state.avail_in);
    }
    if (state.block_state != ISAL_BLOCK_FINISH && state.avail_out > 0 && state.avail_in == 0 &&
        file_position_ == file_->size()) {
      return BadInput("{}: the gzip data is cut short at byte {}; fetch the file again", path_,
                      file_position_);
    }
  }
  return target.size() - state.avail_out;
}

}  // namespace oarlock::data
