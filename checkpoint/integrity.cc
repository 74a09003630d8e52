#include "checkpoint/integrity.h"

#include <isa-l/crc.h>

#include <algorithm>
#include <bit>
#include <climits>
#include <cmath>

namespace oarlock::checkpoint {

static_assert(std::endian::native == std::endian::little, "files hold numbers as memory does");

uint32_t Crc32c(Bytes bytes) {
  OARLOCK_CHECK(bytes.size() <= INT_MAX);
  // ISA-L only reads the buffer, and leaves the standard's two inversions to its caller.
  auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
  return ~crc32_iscsi(data, static_cast<int>(bytes.size()), ~0U);
}

std::string ChunkChecksum(Bytes chunk) {
  const uint32_t checksum = Crc32c(chunk);
  return {reinterpret_cast<const char*>(&checksum), sizeof(checksum)};
}

std::optional<int64_t> FirstNonFinite(std::span<const float> values) {
  // Adding one to an exponent of all ones carries into the sign. With no branch, this vectorises.
  uint32_t carries = 0;
  for (const float value : values) {
    carries |= (std::bit_cast<uint32_t>(value) & 0x7f800000) + 0x00800000;
  }
  if (carries >> 31 == 0) return std::nullopt;
  return std::ranges::find_if(values, [](float value) { return !std::isfinite(value); }) -
         values.begin();
}

Status AsDamage(const Status& status) {
  if (!absl::IsInvalidArgument(status) && !absl::IsNotFound(status)) return status;
  return {StatusCode::kDataLoss, status.message()};
}

Status SaveFailure(const Status& status, int64_t step) {
  return Error(absl::IsInvalidArgument(status) ? StatusCode::kFailedPrecondition : status.code(),
               "cannot save step {}: {}", step, MessageOf(status));
}

}  // namespace oarlock::checkpoint
