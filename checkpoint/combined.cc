#include "checkpoint/combined.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "checkpoint/checked_reader.h"
#include "checkpoint/chunks.h"
#include "checkpoint/index.h"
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

struct Planned {
  SavedTensor tensor;
  std::string checksums;
};

// Gives the manifest one shard for each variable, and returns the file's tensors in their order.
StatusOr<std::vector<Planned>> Plan(proto::Manifest& manifest, const Reader& source) {
  // Integers go first, so that every tensor is aligned for readers that map the file.
  std::vector<Planned> plan;
  std::vector<Planned> floating;
  manifest.clear_shards();
  for (const proto::Variable& variable : manifest.variables()) {
    proto::ShardFile& shard = *manifest.add_shards() = WholeOutline(variable, source);
    ASSIGN_OR_RETURN(std::vector<SavedTensor> tensors, TensorsIn(variable, shard));
    for (SavedTensor& tensor : tensors) {
      std::optional<std::string> checksums = source.RecordedChecksums(tensor.name);
      if (!checksums) {
        ASSIGN_OR_RETURN(checksums, CopyChunks(tensor, 0, ChunksOf(source), nullptr));
      }
      proto::ShardFile::Tensor& record = *shard.add_tensors();
      record.set_name(tensor.name);
      record.set_checksums(*checksums);
      std::vector<Planned>& group = tensor.integer() ? plan : floating;
      group.push_back({std::move(tensor), *std::move(checksums)});
    }
  }
  std::ranges::move(floating, std::back_inserter(plan));
  return plan;
}

StatusOr<std::string> CombinedHeader(const proto::Manifest& manifest,
                                     const std::vector<Planned>& plan) {
  ASSIGN_OR_RETURN(std::string json, PrintManifest(manifest, Spacing::kCompact));
  // What is checked is what a restore will decode.
  ASSIGN_OR_RETURN(const proto::Manifest decoded, ParseManifest(json));
  RETURN_IF_ERROR(IndexTensors(decoded).status());
  std::vector<TensorEntry> entries;
  entries.reserve(plan.size());
  for (const auto& [tensor, checksums] : plan) {
    entries.push_back({tensor.name, tensor.type(), tensor.shape});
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
  RETURN_IF_ERROR(CheckShardFiles(reader));
  if (header.tensors.size() == reader.tensors().size()) return OkStatus();
  return BadInput("it has {} tensors, not {}", header.tensors.size(), reader.tensors().size());
}

}  // namespace

Status WriteCombined(Storage& storage, const std::string& path, proto::Manifest manifest,
                     const Reader& source) {
  ASSIGN_OR_RETURN(const std::vector<Planned> plan, Plan(manifest, source));
  ASSIGN_OR_RETURN(const std::string header, CombinedHeader(manifest, plan));
  ASSIGN_OR_RETURN(const auto file, storage.Create(path));
  RETURN_IF_ERROR(file->Append(BytesOf(header)));
  const ChunkSource chunks = ChunksOf(source);
  for (const auto& [tensor, checksums] : plan) {
    ASSIGN_OR_RETURN(const std::string copied, CopyChunks(tensor, 0, chunks, file.get()));
    if (copied != checksums) {
      return Error(StatusCode::kDataLoss, "{}: '{}' changed while it was being copied",
                   source.path(), tensor.name);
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
