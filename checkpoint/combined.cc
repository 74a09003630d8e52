#include "checkpoint/combined.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "checkpoint/checked_reader.h"
#include "checkpoint/chunks.h"
#include "checkpoint/integrity.h"
#include "checkpoint/manifest.h"

namespace oarlock::checkpoint {
namespace {

constexpr char kVersionKey[] = "oarlock_format_version";
constexpr char kManifestKey[] = "oarlock_manifest";

// The header's checksum has a fixed place, after these words, and covers all the text after it. So
// a damaged header is refused before it is parsed.
constexpr std::string_view kOpening = R"({"__metadata__":{"format":"pt","oarlock_checksum":")";
constexpr size_t kSealBegin = kLengthBytes + kOpening.size();
constexpr size_t kSealBytes = 8;
constexpr size_t kSealEnd = kSealBegin + kSealBytes;

bool HasOpening(std::string_view text) {
  return text.size() >= kSealEnd && text.substr(kLengthBytes).starts_with(kOpening);
}

std::string Seal(std::string_view text) {
  return fmt::format("{:08x}", Crc32c(BytesOf(text.substr(kSealEnd))));
}

StatusOr<proto::ShardFile> RecordOf(const proto::Variable& variable, const Reader& source) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, TensorNames(variable));
  proto::ShardFile record;
  record.set_variable(variable.name());
  record.set_end(Whole(variable).end);
  for (const std::string& name : names) {
    std::optional<std::string> checksums = source.RecordedChecksums(name);
    if (!checksums) return CopyChunks(Whole(variable), ChunksOf(source, variable), nullptr);
    proto::ShardFile::Tensor& tensor = *record.add_tensors();
    tensor.set_name(name);
    tensor.set_checksums(*std::move(checksums));
  }
  return record;
}

// The manifest has a shard for each variable, in their order.
StatusOr<std::string> CombinedHeader(const proto::Manifest& manifest) {
  ASSIGN_OR_RETURN(std::string json, PrintManifest(manifest, Spacing::kCompact));
  // What is checked is what a restore will decode.
  ASSIGN_OR_RETURN(const proto::Manifest decoded, ParseManifest(json));
  ASSIGN_OR_RETURN(const TensorIndex index, IndexTensors(decoded));
  std::vector<TensorEntry> entries;
  for (const proto::ShardFile& shard : decoded.shards()) {
    for (const proto::ShardFile::Tensor& tensor : shard.tensors()) {
      entries.push_back({tensor.name(), kFloat32Type, index.shapes.at(tensor.name())});
    }
  }
  // PyTorch's model libraries refuse a file whose metadata lacks the format "pt".
  std::string text = EncodeHeader(entries, {{"format", "pt"},
                                            {"oarlock_checksum", std::string(kSealBytes, '0')},
                                            {kVersionKey, std::to_string(kFormatVersion)},
                                            {kManifestKey, std::move(json)}});
  if (text.size() - kLengthBytes > kMostHeaderBytes) {
    return BadInput("the header would have {} bytes; the limit is {}; use the per-variable layout",
                    text.size() - kLengthBytes, kMostHeaderBytes);
  }
  OARLOCK_CHECK(HasOpening(text));
  SealCombinedHeader(text);
  return text;
}

StatusOr<Header> ReadSealedHeader(const ReadableFile& file) {
  ASSIGN_OR_RETURN(const std::string text, ReadHeaderText(file));
  if (!HasOpening(text)) {
    return BadInput(
        "its header does not begin as a checkpoint's does. If another program wrote it, give it "
        "another name and no '{}' in its metadata",
        kManifestKey);
  }
  if (text.compare(kSealBegin, kSealBytes, Seal(text)) != 0) {
    return BadInput("its header does not match its checksum");
  }
  return ParseHeader(text, file.size());
}

// So that no byte escapes the checksums, and other programs see the tensors that Oarlock does.
Status CheckHeaderAgrees(const Header& header, const Reader& reader) {
  for (const auto& [name, entry] : header.tensors) {
    const auto found = reader.tensors().find(name);
    if (found == reader.tensors().end() || found->second != entry.shape) {
      return BadInput("its manifest has no '{}' of shape {}", name, ShapeText(entry.shape));
    }
  }
  for (const proto::ShardFile& shard : reader.manifest()->shards()) {
    RETURN_IF_ERROR(CheckHeaderHolds(header, shard));
  }
  if (header.tensors.size() == reader.tensors().size()) return OkStatus();
  return BadInput("it has {} tensors, not {}", header.tensors.size(), reader.tensors().size());
}

}  // namespace

Status WriteCombined(Storage& storage, const std::string& path, proto::Manifest manifest,
                     const Reader& source) {
  manifest.clear_shards();
  for (const proto::Variable& variable : manifest.variables()) {
    ASSIGN_OR_RETURN(*manifest.add_shards(), RecordOf(variable, source));
  }
  ASSIGN_OR_RETURN(const std::string header, CombinedHeader(manifest));
  ASSIGN_OR_RETURN(const auto file, storage.Create(path));
  RETURN_IF_ERROR(file->Append(BytesOf(header)));
  for (int i = 0; i < manifest.variables_size(); ++i) {
    const proto::Variable& variable = manifest.variables(i);
    ASSIGN_OR_RETURN(const proto::ShardFile copied,
                     CopyChunks(Whole(variable), ChunksOf(source, variable), file.get()));
    constexpr auto kChecksums = &proto::ShardFile::Tensor::checksums;
    if (!std::ranges::equal(copied.tensors(), manifest.shards(i).tensors(), {}, kChecksums,
                            kChecksums)) {
      return Error(StatusCode::kDataLoss, "{}: '{}' changed while it was being copied",
                   source.path(), variable.name());
    }
  }
  return file->Commit();
}

void SealCombinedHeader(std::string& text) {
  if (HasOpening(text)) text.replace(kSealBegin, kSealBytes, Seal(text));
}

StatusOr<bool> BeginsAsCombined(const ReadableFile& file) {
  if (file.size() < kSealEnd) return false;
  std::string text(kSealEnd, '\0');
  RETURN_IF_ERROR(file.ReadAt(0, std::as_writable_bytes(std::span(text))));
  return HasOpening(text);
}

bool HoldsManifest(const Header& header) { return header.metadata.contains(kManifestKey); }

StatusOr<std::unique_ptr<Reader>> OpenCombined(const std::string& path,
                                               std::unique_ptr<ReadableFile> file) {
  const auto blame = [&](const Status& status) {
    return absl::IsInvalidArgument(status) ? AsDamage(WithContext(status, path + ": is damaged"))
                                           : status;
  };
  StatusOr<Header> header = ReadSealedHeader(*file);
  RETURN_IF_ERROR(blame(header.status()));
  Metadata metadata = std::exchange(header->metadata, {});
  const int64_t version = std::strtoll(metadata[kVersionKey].c_str(), nullptr, 10);
  RETURN_IF_ERROR(WithContext(CheckFormatVersion(version), path));
  StatusOr<proto::Manifest> manifest = ParseManifest(metadata[kManifestKey]);
  RETURN_IF_ERROR(WithContext(manifest.status(), path));

  auto whole =
      std::make_shared<const TensorFile>(TensorFile{path, std::move(file), *std::move(header)});
  auto reader = MakeCheckedReader(path, *std::move(manifest),
                                  [whole](int, const proto::ShardFile&) { return whole; });
  RETURN_IF_ERROR(
      blame(reader.ok() ? CheckHeaderAgrees(whole->header, **reader) : reader.status()));
  return reader;
}

}  // namespace oarlock::checkpoint
