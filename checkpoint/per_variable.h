// Reading the per-variable layout.
#pragma once

#include <memory>
#include <string>

#include "base/status.h"
#include "base/storage.h"
#include "checkpoint/reader.h"
#include "checkpoint/safetensors.h"
#include "proto/checkpoint.pb.h"

namespace oarlock::checkpoint {

struct OpenedShard {
  std::string path;
  std::unique_ptr<ReadableFile> file;
  Header header;
};

// kDataLoss unless the file is there, with the size and the header that were recorded for it.
StatusOr<OpenedShard> OpenShard(Storage& storage, const std::string& checkpoint,
                                const proto::ShardFile& shard);

StatusOr<std::unique_ptr<Reader>> OpenPerVariable(Storage& storage, const std::string& checkpoint);

}  // namespace oarlock::checkpoint
