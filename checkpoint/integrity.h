// The checks that every value passes on its way to storage and back.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "base/shape.h"
#include "base/storage.h"

namespace oarlock::checkpoint {

// What one checksum covers. It is also the unit of reading and writing, since a chunk stays in a
// core's cache from its checks to its copy.
inline constexpr int64_t kChunkBytes = int64_t{256} << 10;
static_assert(kChunkBytes == kChunkElements * sizeof(float), "shards begin where checksums do");

// Of less than 2 GiB.
uint32_t Crc32c(Bytes bytes);

// A chunk's entry in ShardFile.Tensor.checksums.
inline constexpr int64_t kChecksumBytes = sizeof(uint32_t);
std::string ChunkChecksum(Bytes chunk);

std::optional<int64_t> FirstNonFinite(std::span<const float> values);

// What would be bad input in a user's file is damage in one that Oarlock wrote. A failure of the
// storage itself stays what it is, since falling back to an older checkpoint would not mend it.
Status AsDamage(const Status& status);

// A save that fails is a failure of the job, never the user's bad input.
Status SaveFailure(const Status& status, int64_t step);

}  // namespace oarlock::checkpoint
