#include "checkpoint/reader.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/suggest.h"
#include "checkpoint/combined.h"
#include "checkpoint/integrity.h"
#include "checkpoint/layout.h"
#include "checkpoint/per_variable.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/writer.h"

namespace oarlock::checkpoint {
namespace {

using Role = SavedTensor::Role;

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

Status CheckHas(const Reader& reader, const std::string& tensor) {
  if (reader.tensors().contains(tensor)) return OkStatus();
  std::vector<std::string> names;
  names.reserve(reader.tensors().size());
  for (const auto& [name, shape] : reader.tensors()) names.push_back(name);
  return BadInput("{}: has no tensor '{}'{}", reader.path(), tensor, Suggestion(tensor, names));
}

// The type of a tensor that can be read as float32.
StatusOr<DType> ReadableType(const Reader& reader, const std::string& tensor) {
  RETURN_IF_ERROR(CheckHas(reader, tensor));
  const std::string& type = reader.encoding(tensor).type;
  if (const auto floating = FloatingType(type)) return *floating;
  return BadInput("{}: '{}' has the type {}; only F32, F16, BF16 and F64 can be loaded",
                  reader.path(), tensor, type);
}

Status CheckType(const Reader& reader, const SavedTensor& tensor) {
  if (!tensor.integer()) return ReadableType(reader, tensor.name).status();
  RETURN_IF_ERROR(CheckHas(reader, tensor.name));
  const std::string& type = reader.encoding(tensor.name).type;
  if (HoldsIds(type)) return OkStatus();
  return BadInput("{}: '{}' has the type {}; it must be I64 or U64", reader.path(), tensor.name,
                  type);
}

// Gives one of a table's tensors as many rows as the reader has ids for.
Status FitRows(const Reader& reader, const proto::Variable& table, SavedTensor& tensor) {
  const std::string ids = IdsName(table.name(), tensor);
  const Shape& stored = reader.tensors().at(tensor.name);
  if (tensor.name == ids && stored.size() != 1) {
    return BadInput("{}: '{}' has the shape {}; it must be a list of ids", reader.path(), ids,
                    ShapeText(stored));
  }
  if (tensor.role == Role::kValues && stored.size() == 2 && stored[1] != table.shape(0)) {
    return BadInput("{}: the table '{}' has dim {} there, but {} in the model", reader.path(),
                    table.name(), stored[1], table.shape(0));
  }
  tensor.shape[0] = reader.tensors().at(ids)[0];
  if (stored == tensor.shape) return OkStatus();
  return BadInput("{}: '{}' has the shape {}, but the model needs {} for the ids of '{}'",
                  reader.path(), tensor.name, ShapeText(stored), ShapeText(tensor.shape), ids);
}

bool IsTaken(const Reader& reader, const proto::Variable& variable, const SavedTensor& tensor,
             Wanted wanted) {
  if (tensor.role == Role::kValues || tensor.role == Role::kIds) return true;
  if (wanted == Wanted::kValues) return false;
  // The table that was saved may have had another policy.
  return tensor.role == Role::kSlot ||
         reader.tensors().contains(tensor.sighted() ? IdsName(variable.name(), tensor)
                                                    : tensor.name);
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

StatusOr<std::vector<SavedTensor>> FindTensors(const Reader& reader,
                                               const proto::Variable& variable, Wanted wanted) {
  ASSIGN_OR_RETURN(std::vector<SavedTensor> tensors, TensorsOf(variable));
  std::erase_if(tensors,
                [&](const SavedTensor& each) { return !IsTaken(reader, variable, each, wanted); });
  for (SavedTensor& tensor : tensors) {
    RETURN_IF_ERROR(CheckType(reader, tensor));
    if (IsTable(variable)) {
      RETURN_IF_ERROR(FitRows(reader, variable, tensor));
    } else if (const Shape& stored = reader.tensors().at(tensor.name); stored != tensor.shape) {
      return BadInput("{}: '{}' has the shape {} there, but {} in the model", reader.path(),
                      tensor.name, ShapeText(stored), ShapeText(tensor.shape));
    }
  }
  return tensors;
}

Status CheckHolds(const Reader& reader,
                  const google::protobuf::RepeatedPtrField<proto::Variable>& variables,
                  Wanted wanted) {
  for (const proto::Variable& variable : variables) {
    if (IsSaved(variable)) RETURN_IF_ERROR(FindTensors(reader, variable, wanted).status());
  }
  return OkStatus();
}

}  // namespace oarlock::checkpoint
