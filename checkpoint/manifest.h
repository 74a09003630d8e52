// The manifest and its text.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/status.h"
#include "base/storage.h"
#include "checkpoint/saved_tensor.h"
#include "proto/checkpoint.pb.h"

namespace oarlock::checkpoint {

// Readers skip fields that they do not know, so raise this with any field that a restore needs.
inline constexpr int kFormatVersion = 1;

inline constexpr int64_t kMostManifestBytes = int64_t{256} << 20;

// With this format's version, and without the variables that are not saved or any list of initial
// values.
proto::Manifest Stamped(proto::Manifest manifest);

// Bad input if the version is newer than this program's.
Status CheckFormatVersion(int64_t version);

// The JSON that both layouts hold. In parsing, damage is kDataLoss; a newer format is bad input.
enum class Spacing { kCompact, kIndented };
StatusOr<std::string> PrintManifest(const proto::Manifest& manifest, Spacing spacing);
StatusOr<proto::Manifest> ParseManifest(std::string_view text);

// The same as manifest.json, which begins with a checksum of the rest.
StatusOr<std::string> EncodeManifest(const proto::Manifest& manifest);
StatusOr<proto::Manifest> DecodeManifest(std::string_view text);
// The opening of manifest.json, with a first member that vouches for all the text after it.
std::string ManifestSeal(std::string_view rest);

}  // namespace oarlock::checkpoint
