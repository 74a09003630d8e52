#include "checkpoint/manifest.h"

#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <functional>

#include "checkpoint/integrity.h"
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

}  // namespace

proto::Manifest Stamped(proto::Manifest manifest) {
  manifest.set_format_version(kFormatVersion);
  auto& variables = *manifest.mutable_variables();
  variables.erase(std::remove_if(variables.begin(), variables.end(), std::not_fn(IsSaved)),
                  variables.end());
  for (proto::Variable& variable : variables) {
    if (variable.has_initializer()) variable.mutable_initializer()->clear_values();
  }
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

}  // namespace oarlock::checkpoint
