// Reading ranges against a manifest's checksums. A layout says only which file holds a shard.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "base/status.h"
#include "base/storage.h"
#include "checkpoint/reader.h"
#include "checkpoint/safetensors.h"
#include "proto/checkpoint.pb.h"

namespace oarlock::checkpoint {

struct TensorFile {
  std::string path;
  std::unique_ptr<ReadableFile> file;
  Header header;
};

// The file of the manifest's shard of this number. It is called for each chunk, from any thread.
using ShardLocator = std::function<StatusOr<std::shared_ptr<const TensorFile>>(
    int number, const proto::ShardFile& shard)>;

// Bad input unless the manifest describes a whole checkpoint.
StatusOr<std::unique_ptr<Reader>> MakeCheckedReader(std::string path, proto::Manifest manifest,
                                                    ShardLocator locate);

// Reader::CheckShard, for every shard of a checkpoint.
Status CheckShardFiles(const Reader& reader);

}  // namespace oarlock::checkpoint
