#include "checkpoint/manifest.h"

#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <functional>

#include "checkpoint/integrity.h"
#include "checkpoint/reader.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/writer.h"

namespace oarlock::checkpoint {
namespace {

namespace json = google::protobuf::util;

bool Parse(std::string_view text, google::protobuf::Message& message) {
  json::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  return json::JsonStringToMessage({text.data(), text.size()}, &message, options).ok();
}

// Zero if the text does not say.
int32_t VersionIn(std::string_view text) {
  proto::ManifestVersion version;
  return Parse(text, version) ? version.format_version() : 0;
}

Status AddShard(const proto::Manifest& manifest, int number, TensorIndex& index) {
  const proto::ShardFile& shard = manifest.shards(number);
  if (shard.begin() < 0 || shard.begin() % kChunkElements != 0 || shard.end() < shard.begin() ||
      shard.end() > kMostElements) {
    return BadInput("cannot hold elements {} to {}", shard.begin(), shard.end());
  }
  for (const proto::ShardFile::Tensor& tensor : shard.tensors()) {
    if (!index.shapes.contains(tensor.name())) {
      return BadInput("holds '{:.200}', which is no saved variable or slot", tensor.name());
    }
    const Extent extent{shard.begin() * int64_t{sizeof(float)},
                        shard.end() * int64_t{sizeof(float)}, number, tensor.checksums()};
    if (extent.checksums.size() !=
        CeilDiv(extent.end - extent.begin, kChunkBytes) * kChecksumBytes) {
      return BadInput("lacks a checksum for each chunk of '{}'", tensor.name());
    }
    index.extents[tensor.name()].push_back(extent);
  }
  return OkStatus();
}

Status CheckCovered(const std::string& name, int64_t elements, const std::vector<Extent>& extents) {
  int64_t covered = 0;
  for (const Extent& extent : extents) {
    const int64_t begin = extent.begin / sizeof(float);
    if (begin < covered) return BadInput("two shards hold element {} of '{}'", begin, name);
    if (begin > covered) break;
    covered = extent.end / sizeof(float);
  }
  if (covered < elements) return BadInput("no shard holds element {} of '{}'", covered, name);
  if (!extents.empty() && extents.back().end > elements * sizeof(float)) {
    return BadInput("a shard runs past the {} elements of '{}'", elements, name);
  }
  return OkStatus();
}

}  // namespace

bool IsSaved(const proto::Variable& variable) {
  return variable.kind() == proto::Variable::PARAMETER ||
         variable.kind() == proto::Variable::STATISTIC;
}

std::string SlotTensorName(const std::string& variable, const std::string& slot) {
  return fmt::format("{}/{}", variable, slot);
}

proto::Manifest Stamped(proto::Manifest manifest) {
  manifest.set_format_version(kFormatVersion);
  auto& variables = *manifest.mutable_variables();
  variables.erase(std::remove_if(variables.begin(), variables.end(), std::not_fn(IsSaved)),
                  variables.end());
  return manifest;
}

Status CheckFormatVersion(int64_t version) {
  if (version <= kFormatVersion) return OkStatus();
  return BadInput("has format version {}, and this Oarlock reads up to version {}; use a newer one",
                  version, kFormatVersion);
}

StatusOr<std::string> PrintManifest(const proto::Manifest& manifest, Spacing spacing) {
  json::JsonPrintOptions options;
  options.add_whitespace = spacing == Spacing::kIndented;
  options.always_print_primitive_fields = true;
  options.preserve_proto_field_names = true;
  std::string text;
  if (const auto printed = json::MessageToJsonString(manifest, &text, options); !printed.ok()) {
    return BadInput("the manifest cannot be written as JSON: {}", printed.ToString());
  }
  return text;
}

StatusOr<proto::Manifest> ParseManifest(std::string_view text) {
  proto::Manifest manifest;
  const bool parsed = Parse(text, manifest);
  RETURN_IF_ERROR(CheckFormatVersion(parsed ? manifest.format_version() : VersionIn(text)));
  if (parsed && manifest.format_version() == kFormatVersion && manifest.step() >= 0)
    return manifest;
  return Error(StatusCode::kDataLoss, "is damaged: it holds no valid manifest");
}

std::string ManifestSeal(std::string_view rest) {
  return fmt::format("{{\n \"checksum\": \"{:08x}\",", Crc32c(BytesOf(rest)));
}

StatusOr<std::string> EncodeManifest(const proto::Manifest& manifest) {
  ASSIGN_OR_RETURN(std::string text, PrintManifest(manifest, Spacing::kIndented));
  if (text.size() <= kMostManifestBytes) {
    text.replace(0, 1, ManifestSeal(std::string_view(text).substr(1)));
  }
  if (text.size() <= kMostManifestBytes) return text;
  return BadInput("the manifest would have {} bytes; the limit is {}", text.size(),
                  kMostManifestBytes);
}

StatusOr<proto::Manifest> DecodeManifest(std::string_view text) {
  const size_t length = ManifestSeal("").size();
  if (text.size() > length && text.starts_with(ManifestSeal(text.substr(length)))) {
    return ParseManifest(text);
  }
  // A later format might be sealed in another way. The hint is not worth a long wait.
  constexpr size_t kMostProbedBytes = size_t{1} << 20;
  const Status known = CheckFormatVersion(text.size() <= kMostProbedBytes ? VersionIn(text) : 0);
  return Error(StatusCode::kDataLoss, "is damaged{}",
               known.ok() ? ": it does not match its checksum" : ", or " + MessageOf(known));
}

StatusOr<std::vector<std::string>> TensorNames(const proto::Variable& variable) {
  const Shape shape = ShapeOf(variable);
  RETURN_IF_ERROR(CheckTensor(variable.name(), shape));
  if (variable.slots_size() > kMostSlots) {
    return BadInput("'{}' has {} slots; the limit is {}", variable.name(), variable.slots_size(),
                    kMostSlots);
  }
  std::vector<std::string> names = {variable.name()};
  for (const proto::Slot& slot : variable.slots()) {
    RETURN_IF_ERROR(
        CheckTensor(names.emplace_back(SlotTensorName(variable.name(), slot.name())), shape));
  }
  return names;
}

StatusOr<std::map<std::string, Shape>> SavedTensors(
    const google::protobuf::RepeatedPtrField<proto::Variable>& variables) {
  std::map<std::string, Shape> shapes;
  for (const proto::Variable& variable : variables) {
    if (!IsSaved(variable)) continue;
    ASSIGN_OR_RETURN(const std::vector<std::string> names, TensorNames(variable));
    RETURN_IF_ERROR(CheckTensorCount(shapes.size() + names.size()));
    for (const std::string& name : names) {
      if (!shapes.emplace(name, ShapeOf(variable)).second) {
        return BadInput("two variables or slots would be saved as '{}'; rename one", name);
      }
    }
  }
  return shapes;
}

StatusOr<TensorIndex> IndexTensors(const proto::Manifest& manifest) {
  TensorIndex index;
  ASSIGN_OR_RETURN(index.shapes, SavedTensors(manifest.variables()));
  for (int number = 0; number < manifest.shards_size(); ++number) {
    if (const Status added = AddShard(manifest, number, index); !added.ok()) {
      return BadInput("a shard of '{:.200}' {}", manifest.shards(number).variable(),
                      MessageOf(added));
    }
  }
  for (const auto& [name, shape] : index.shapes) {
    std::vector<Extent>& extents = index.extents[name];
    std::ranges::sort(extents, {}, [](const Extent& one) { return std::pair(one.begin, one.end); });
    RETURN_IF_ERROR(CheckCovered(name, ElementCount(shape), extents));
  }
  return index;
}

}  // namespace oarlock::checkpoint
