// The per-variable layout: a folder with a file for each shard, and a manifest.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "base/status.h"
#include "base/storage.h"
#include "checkpoint/chunks.h"
#include "checkpoint/reader.h"
#include "proto/checkpoint.pb.h"

namespace oarlock::checkpoint {

// Returns the outline made into the shard's whole record.
StatusOr<proto::ShardFile> WriteShardFile(Storage& storage, const std::string& folder, int64_t step,
                                          int64_t generation, const proto::Variable& variable,
                                          proto::ShardFile outline, const ChunkSource& source);

// Makes the folder a checkpoint, if the shards cover every variable and pass CheckShardFiles.
Status WriteManifest(Storage& storage, const std::string& folder, const proto::Manifest& manifest);

// Reads shards that need not have been published. A manifest that is not whole is bad input.
StatusOr<std::unique_ptr<Reader>> OpenShards(Storage& storage, const std::string& folder,
                                             proto::Manifest manifest);

StatusOr<std::unique_ptr<Reader>> OpenPerVariable(Storage& storage, const std::string& folder);

}  // namespace oarlock::checkpoint
