#include "checkpoint/integrity.h"

#include <isa-l/crc.h>

#include <climits>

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

Status AsDamage(const Status& status) {
  if (!absl::IsInvalidArgument(status) && !absl::IsNotFound(status)) return status;
  return {StatusCode::kDataLoss, status.message()};
}

Status SaveFailure(const Status& status, int64_t step) {
  return Error(absl::IsInvalidArgument(status) ? StatusCode::kFailedPrecondition : status.code(),
               "cannot save step {}: {}", step, MessageOf(status));
}

}  // namespace oarlock::checkpoint
