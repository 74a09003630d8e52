#include "checkpoint/paddle/model.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "checkpoint/layout.h"
#include "checkpoint/safetensors.h"

namespace oarlock::checkpoint::paddle {
namespace {

Status CheckAgrees(const std::string& name, const Declaration& declared, const Record& record) {
  // The save ops can narrow to half precision without telling the program.
  const bool same_type = record.type.name == declared.type.name ||
                         (record.type.name == "F16" && FloatingType(declared.type.name));
  const auto is_scalar = [](const Shape& shape) { return shape.empty() || shape == Shape{1}; };
  const bool same_shape =
      (is_scalar(declared.shape) && is_scalar(record.shape)) ||
      std::ranges::equal(declared.shape, record.shape, [](int64_t wanted, int64_t size) {
        return wanted == -1 || wanted == size;
      });
  if (same_type && same_shape) return OkStatus();
  return BadInput("'{}' is {} [{}] in the program, but {} {} in the file", name, declared.type.name,
                  fmt::join(declared.shape, ", "), record.type.name, ShapeText(record.shape));
}

// Position is all that pairs a record with a name, so everything that can be compared is.
Status ReadCombined(const ReadableFile& file, const std::string& path, Model& model) {
  const size_t count = model.program.tensors.size();
  int64_t offset = 0;
  for (const auto& [name, declared] : model.program.tensors) {
    const size_t done = model.tensors.size();
    if (offset == file.size()) {
      return BadInput("the file ends after {} tensors, but the program has {}", done, count);
    }
    StatusOr<Record> record = ReadRecord(file, offset);
    RETURN_IF_ERROR(
        WithContext(record.ok() ? CheckAgrees(name, declared, *record) : record.status(),
                    fmt::format("tensor {} of {}", done + 1, count)));
    offset = record->end;
    model.tensors.emplace(name, StoredTensor{path, *std::move(record)});
  }
  if (offset == file.size()) return OkStatus();
  return BadInput("{} bytes follow the program's {} tensors", file.size() - offset, count);
}

StatusOr<Record> ReadOnlyRecord(const ReadableFile& file) {
  StatusOr<Record> record = ReadRecord(file, 0);
  if (record.ok() && record->end == file.size()) return record;
  if (IsSelectedRows(file))
    return BadInput("is a SelectedRows table, which cannot be imported yet");
  RETURN_IF_ERROR(record.status());
  if (ReadRecord(file, record->end).ok()) {
    return BadInput(
        "is a combined file, which holds no names; give it with --params, and its program with "
        "--program");
  }
  return BadInput("{} bytes follow its tensor", file.size() - record->end);
}

bool StaysInFolder(const std::string& name) {
  const std::filesystem::path path = name;
  return name.find('\0') == std::string::npos && path.is_relative() &&
         std::ranges::count(path, std::filesystem::path("..")) == 0;
}

Status ReadDeclaredFiles(Storage& storage, const ModelFiles& files, Model& model) {
  for (const auto& [name, declared] : model.program.tensors) {
    if (!StaysInFolder(name)) {
      return BadInput("{}: the variable '{}' names a file outside the model's folder",
                      files.program, name);
    }
  }
  for (const auto& [name, declared] : model.program.tensors) {
    const std::string path = JoinPath(files.folder, name);
    if (storage.Find(path) != Storage::Entry::kFile) {
      return BadInput(
          "{}: has the variable '{}', but {} has no file of that name; if the weights are in one "
          "file, name it with --params",
          files.program, name, files.folder);
    }
    ASSIGN_OR_RETURN(const auto file, storage.Open(path));
    StatusOr<Record> record = ReadOnlyRecord(*file);
    RETURN_IF_ERROR(
        WithContext(record.ok() ? CheckAgrees(name, declared, *record) : record.status(), path));
    model.tensors.emplace(name, StoredTensor{path, *std::move(record)});
  }
  return OkStatus();
}

// A file that no program lists. It names its own tensor, as the optimizer's state does beside a
// program that was pruned for inference.
Status ReadOtherFile(Storage& storage, const ModelFiles& files, const std::string& name,
                     Model& model) {
  const auto leave_out = [&](std::string reason) {
    model.left_out.emplace(name, std::move(reason));
    return OkStatus();
  };
  const std::string path = JoinPath(files.folder, name);
  if (storage.Find(path) == Storage::Entry::kFolder) {
    const auto inside = model.tensors.lower_bound(name + "/");
    if (inside != model.tensors.end() && inside->first.starts_with(name + "/")) return OkStatus();
    return leave_out("a folder, in which no program names a variable");
  }
  if (name.starts_with('.') || name == "_SUCCESS") return leave_out("a hidden file or a marker");
  ASSIGN_OR_RETURN(const auto file, storage.Open(path));
  ASSIGN_OR_RETURN(const bool is_tensor, BeginsAsRecord(*file));
  if (!is_tensor) return leave_out("a file that does not begin as a Paddle tensor does");
  StatusOr<Record> record = ReadOnlyRecord(*file);
  if (absl::IsInvalidArgument(record.status()) && !files.program.empty()) {
    return leave_out("a file that the program does not list: " + MessageOf(record.status()));
  }
  RETURN_IF_ERROR(WithContext(record.ok() ? CheckTensor(name, {}) : record.status(), path));
  model.tensors.emplace(name, StoredTensor{path, *std::move(record)});
  return OkStatus();
}

}  // namespace

StatusOr<Model> ReadModel(Storage& storage, const ModelFiles& files) {
  Model model;
  if (!files.program.empty()) {
    ASSIGN_OR_RETURN(const std::string bytes, storage.ReadAll(files.program, kMostProgramBytes));
    StatusOr<Program> program = ParseProgram(bytes);
    RETURN_IF_ERROR(WithContext(program.status(), files.program));
    model.program = *std::move(program);
    model.left_out = model.program.left_out;
  }
  if (!files.params.empty()) {
    ASSIGN_OR_RETURN(const auto file, storage.Open(files.params));
    RETURN_IF_ERROR(WithContext(
        ReadCombined(*file, files.params, model),
        fmt::format("{}: cannot be read with the program {}", files.params, files.program)));
    for (const std::string& name : files.others) {
      model.left_out.emplace(name, IsPickle(name) ? "a pickle, which cannot be imported yet"
                                                  : "neither the program nor its combined file");
    }
    return model;
  }
  RETURN_IF_ERROR(ReadDeclaredFiles(storage, files, model));
  for (const std::string& name : files.others) {
    if (model.tensors.contains(name) || model.left_out.contains(name)) continue;
    RETURN_IF_ERROR(ReadOtherFile(storage, files, name, model));
  }
  return model;
}

Status ReadElements(Storage& storage, const StoredTensor& tensor, int64_t offset,
                    std::span<std::byte> bytes) {
  const Record& record = tensor.record;
  OARLOCK_CHECK(offset >= 0 && offset + std::ssize(bytes) <= record.end - record.begin);
  ASSIGN_OR_RETURN(const auto file, storage.Open(tensor.path));
  return file->ReadAt(record.begin + offset, bytes);
}

}  // namespace oarlock::checkpoint::paddle
