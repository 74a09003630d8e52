// The combined layout: one safetensors file, each variable whole, the manifest in its metadata.
#pragma once

#include <memory>
#include <string>

#include "base/status.h"
#include "base/storage.h"
#include "checkpoint/reader.h"
#include "checkpoint/safetensors.h"
#include "proto/checkpoint.pb.h"

namespace oarlock::checkpoint {

// Copies the manifest's variables from `source`; the manifest's shards are ignored. The checksums
// precede the values, so a tensor is read twice unless the source has recorded them. That goes for
// a table of several shards too, whose chunks are not those of the whole.
Status WriteCombined(Storage& storage, const std::string& path, proto::Manifest manifest,
                     const Reader& source);

// Fills in the checksum of a header's text, if it begins as a combined file's does.
void SealCombinedHeader(std::string& text);

// Two marks of a combined file, apart from each other so that one wrong byte cannot erase both.
StatusOr<bool> BeginsAsCombined(const ReadableFile& file);
bool HoldsManifest(const Header& header);

// Whatever is amiss is kDataLoss, except that a newer format is bad input.
StatusOr<std::unique_ptr<Reader>> OpenCombined(const std::string& path,
                                               std::unique_ptr<ReadableFile> file);

}  // namespace oarlock::checkpoint
