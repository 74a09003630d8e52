#include "checkpoint/reader.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/suggest.h"
#include "checkpoint/combined.h"
#include "checkpoint/integrity.h"
#include "checkpoint/layout.h"
#include "checkpoint/manifest.h"
#include "checkpoint/per_variable.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/writer.h"

namespace oarlock::checkpoint {
namespace {

// A safetensors file from anywhere, which has no checksums.
class FileReader final : public Reader {
 public:
  FileReader(std::string path, std::unique_ptr<ReadableFile> file, const Header& header)
      : path_(std::move(path)), file_(std::move(file)) {
    for (const auto& [name, entry] : header.tensors) {
      shapes_[name] = entry.shape;
      places_[name] = {{entry.type, entry.bytes}, entry.offset};
    }
  }

  const std::string& path() const override { return path_; }
  const proto::Manifest* manifest() const override { return nullptr; }
  const std::map<std::string, Shape>& tensors() const override { return shapes_; }
  const Encoding& encoding(const std::string& tensor) const override {
    return places_.at(tensor).encoding;
  }

  Status ReadStored(const std::string& tensor, int64_t offset,
                    std::span<std::byte> bytes) const override {
    const Place& place = places_.at(tensor);
    OARLOCK_CHECK(offset >= 0 && offset + std::ssize(bytes) <= place.encoding.bytes);
    return file_->ReadAt(place.offset + offset, bytes);
  }

 private:
  struct Place {
    Encoding encoding;
    int64_t offset = 0;
  };

  const std::string path_;
  const std::unique_ptr<ReadableFile> file_;
  std::map<std::string, Shape> shapes_;
  std::map<std::string, Place> places_;
};

StatusOr<std::unique_ptr<Reader>> OpenFile(Storage& storage, const std::string& path) {
  ASSIGN_OR_RETURN(auto file, storage.Open(path));
  ASSIGN_OR_RETURN(const bool sealed, BeginsAsCombined(*file));
  if (sealed || IsCombinedPath(path)) return OpenCombined(path, std::move(file));
  const StatusOr<Header> header = ReadHeader(*file);
  if (absl::IsInvalidArgument(header.status())) {
    return WithContext(header.status(), path + ": is not a valid safetensors file");
  }
  RETURN_IF_ERROR(header.status());
  if (HoldsManifest(*header)) return OpenCombined(path, std::move(file));
  return std::make_unique<FileReader>(path, std::move(file), *header);
}

// The type of a tensor that can be read as float32.
StatusOr<DType> ReadableType(const Reader& reader, const std::string& tensor) {
  if (!reader.tensors().contains(tensor)) {
    std::vector<std::string> names;
    names.reserve(reader.tensors().size());
    for (const auto& [name, shape] : reader.tensors()) names.push_back(name);
    return BadInput("{}: has no tensor '{}'{}", reader.path(), tensor, Suggestion(tensor, names));
  }
  const std::string& type = reader.encoding(tensor).type;
  if (const auto floating = FloatingType(type)) return *floating;
  return BadInput("{}: '{}' has the type {}; only F32, F16, BF16 and F64 can be loaded",
                  reader.path(), tensor, type);
}

}  // namespace

Status Reader::Read(const std::string& tensor, int64_t begin, std::span<float> values) const {
  ASSIGN_OR_RETURN(const DType type, ReadableType(*this, tensor));
  const int64_t elements = ElementCount(tensors().at(tensor));
  if (begin < 0 || std::ssize(values) > elements - begin) {
    return BadInput("{}: '{}' has {} elements, so {} cannot be read from element {} on", path(),
                    tensor, elements, values.size(), begin);
  }
  const int64_t width = SizeOf(type);
  std::vector<std::byte> unconverted;
  while (!values.empty()) {
    const std::span<float> block =
        values.first(std::min<int64_t>(kChunkElements - begin % kChunkElements, values.size()));
    if (type == DType::kFloat32) {
      RETURN_IF_ERROR(ReadStored(tensor, begin * width, std::as_writable_bytes(block)));
    } else {
      unconverted.resize(block.size() * width);
      RETURN_IF_ERROR(ReadStored(tensor, begin * width, unconverted));
      ConvertToFloat(type, unconverted.data(), block.size(), block.data());
    }
    if (const auto bad = FirstNonFinite(block)) {
      return Error(StatusCode::kDataLoss, "{}: element {} of '{}' is {} as a float32", path(),
                   begin + *bad, tensor, block[*bad]);
    }
    begin += block.size();
    values = values.subspan(block.size());
  }
  return OkStatus();
}

StatusOr<std::unique_ptr<Reader>> Open(Storage& storage, const std::string& path) {
  const Storage::Entry entry = storage.Find(path);
  if (entry == Storage::Entry::kMissing) return BadInput("{}: does not exist", path);
  if (entry == Storage::Entry::kFile) return OpenFile(storage, path);
  if (storage.Find(ManifestPath(path)) != Storage::Entry::kMissing) {
    return OpenPerVariable(storage, path);
  }
  ASSIGN_OR_RETURN(const std::vector<Listed> listed, ListWithin(storage, path));
  if (!listed.empty()) return Open(storage, listed.back().path);
  return BadInput("{}: is not a checkpoint, for it has no manifest.json, and holds none", path);
}

Status CheckHolds(const Reader& reader,
                  const google::protobuf::RepeatedPtrField<proto::Variable>& variables,
                  Wanted wanted) {
  for (const proto::Variable& variable : variables) {
    if (!IsSaved(variable)) continue;
    ASSIGN_OR_RETURN(std::vector<std::string> names, TensorNames(variable));
    if (wanted == Wanted::kValues) names.resize(1);
    for (const std::string& name : names) {
      RETURN_IF_ERROR(ReadableType(reader, name).status());
      if (const Shape& stored = reader.tensors().at(name); stored != ShapeOf(variable)) {
        return BadInput("{}: '{}' has the shape {} there, but {} in the model", reader.path(), name,
                        ShapeText(stored), ShapeText(ShapeOf(variable)));
      }
    }
  }
  return OkStatus();
}

}  // namespace oarlock::checkpoint
