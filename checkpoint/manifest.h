// The manifest: its text, and what it must say to describe a whole checkpoint.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/shape.h"
#include "base/status.h"
#include "base/storage.h"
#include "proto/checkpoint.pb.h"

namespace oarlock::checkpoint {

// Readers skip fields that they do not know, so raise this with any field that a restore needs.
inline constexpr int kFormatVersion = 1;

inline constexpr int64_t kMostManifestBytes = int64_t{256} << 20;
inline constexpr int kMostSlots = 64;

// With this format's version, and without the variables that are not saved.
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

// The names of a variable's tensors: its own, then each slot's. Bad input if one cannot be stored.
StatusOr<std::vector<std::string>> TensorNames(const proto::Variable& variable);

// The shape of every tensor of the saved ones of these variables.
StatusOr<std::map<std::string, Shape>> SavedTensors(
    const google::protobuf::RepeatedPtrField<proto::Variable>& variables);

// Bytes [begin, end) of a tensor, which one of the manifest's shards holds.
struct Extent {
  int64_t begin;
  int64_t end;
  int shard;
  // Points into the manifest.
  std::string_view checksums;
};

struct TensorIndex {
  std::map<std::string, Shape> shapes;
  // For each tensor, in order, with no gap or overlap.
  std::map<std::string, std::vector<Extent>> extents;
};

// Fails unless the shards cover every tensor exactly, with a checksum for every chunk.
StatusOr<TensorIndex> IndexTensors(const proto::Manifest& manifest);

}  // namespace oarlock::checkpoint
