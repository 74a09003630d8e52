// The input is a manifest's JSON, a zero byte, a shard header's JSON, a zero byte and its tensors.
// The manifest gets its checksum. Every shard that it lists is that one file, and one that records
// no size gets the file's size and header checksum.
#include "checkpoint/integrity.h"
#include "checkpoint/layout.h"
#include "checkpoint/manifest.h"
#include "tests/fuzz/support.h"

namespace oarlock::checkpoint {
namespace {

void Fuzz(std::string_view input) {
  const std::string_view json = testing::TakeText(input);
  const std::string header = testing::TakeHeader(input);
  const std::string shard_file = std::string(header).append(input);

  testing::FaultyStorage storage;
  std::string& text = storage.files[ManifestPath("folder")];
  text = json.starts_with('{') ? ManifestSeal(json.substr(1)).append(json.substr(1)) : json;
  if (StatusOr<proto::Manifest> manifest = DecodeManifest(text); manifest.ok()) {
    for (proto::ShardFile& shard : *manifest->mutable_shards()) {
      storage.files.emplace(JoinPath("folder", shard.file()), shard_file);
      if (shard.file_bytes() != 0) continue;
      shard.set_file_bytes(std::ssize(shard_file));
      shard.set_header_checksum(Crc32c(BytesOf(header)));
    }
    text = EncodeManifest(*manifest).value_or(text);
  }
  testing::Exercise(storage, "folder");
}

}  // namespace
}  // namespace oarlock::checkpoint

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  oarlock::checkpoint::Fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
