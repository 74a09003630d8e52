#include "checkpoint/paddle/source.h"

#include <algorithm>
#include <filesystem>

#include "checkpoint/layout.h"

namespace oarlock::checkpoint::paddle {
namespace {

using Path = std::filesystem::path;

bool IsProgram(const std::string& name) {
  return name == "__model__" || name == "model" || name.ends_with(".pdmodel");
}

bool IsCombined(const std::string& name) {
  return name == "__params__" || name == "params" || name.ends_with(".pdiparams");
}

// The paths of the folder's files that have such a name.
std::vector<std::string> Matching(Storage& storage, const ModelFiles& files,
                                  bool (*matches)(const std::string&)) {
  std::vector<std::string> paths;
  for (const std::string& name : files.others) {
    std::string path = JoinPath(files.folder, name);
    if (!name.starts_with('.') && matches(name) && storage.Find(path) == Storage::Entry::kFile) {
      paths.push_back(std::move(path));
    }
  }
  return paths;
}

// Empty if there is none.
StatusOr<std::string> OnlyOne(const std::vector<std::string>& paths, std::string_view option) {
  if (paths.size() > 1) {
    return BadInput("{} and {} could each be meant; choose with {}", paths[0], paths[1], option);
  }
  return paths.empty() ? "" : paths[0];
}

// X.pdmodel and X.pdiparams pair only with each other, unless the user names both: the weights of
// another model with the same shapes would pass every check.
StatusOr<std::string> FindProgram(Storage& storage, const ModelFiles& files) {
  if (!files.params.ends_with(".pdiparams")) {
    return OnlyOne(Matching(storage, files, IsProgram), "--program");
  }
  const std::string own = Path(files.params).replace_extension(".pdmodel");
  return storage.Find(own) == Storage::Entry::kFile ? own : "";
}

StatusOr<std::string> FindCombined(Storage& storage, const ModelFiles& files) {
  std::vector<std::string> paths = Matching(storage, files, IsCombined);
  if (!files.program.empty()) {
    std::string own = Path(files.program).replace_extension(".pdiparams");
    if (storage.Find(own) == Storage::Entry::kFile) return own;
    std::erase_if(paths, [](const std::string& path) { return path.ends_with(".pdiparams"); });
  }
  return OnlyOne(paths, "--params");
}

Status RefusePickle(const std::string& path) {
  return BadInput(
      "{}: is a Python pickle (.pdparams, .pdopt), which cannot be imported yet; export the model "
      "with paddle.jit.save and import its .pdmodel",
      path);
}

Status RefuseNameless(Storage& storage, const std::string& params) {
  if (const std::string json = Path(params).replace_extension(".json");
      storage.Find(json) == Storage::Entry::kFile) {
    return BadInput("{}: is a Paddle 3 JSON program, which cannot be read; export a .pdmodel",
                    json);
  }
  return BadInput(
      "{}: is a combined file, which holds no names, and there is no program (__model__, model or "
      "a .pdmodel) to give them; name it with --program",
      params);
}

// With a file for its path, the user has named one of the two.
StatusOr<ModelFiles> NamedFiles(Storage& storage, const Source& source) {
  for (const std::string& path : {source.path, source.program, source.params}) {
    if (path.empty()) continue;
    if (storage.Find(path) == Storage::Entry::kMissing) return BadInput("{}: does not exist", path);
    if (IsPickle(path)) return RefusePickle(path);
  }
  ModelFiles files{source.path, source.program, source.params};
  if (storage.Find(source.path) == Storage::Entry::kFolder) return files;
  const Path file = source.path;
  files.folder = file.has_parent_path() ? file.parent_path() : ".";
  const bool combined = IsCombined(file.filename()) || !source.program.empty();
  std::string& named = combined ? files.params : files.program;
  if (!named.empty()) return BadInput("{}: must be a folder, with these options", source.path);
  named = source.path;
  return files;
}

}  // namespace

bool IsPickle(const std::string& name) {
  return name.ends_with(".pdparams") || name.ends_with(".pdopt");
}

StatusOr<ModelFiles> FindFiles(Storage& storage, const Source& source) {
  ASSIGN_OR_RETURN(ModelFiles files, NamedFiles(storage, source));
  ASSIGN_OR_RETURN(files.others, storage.List(files.folder));
  if (files.program.empty()) {
    ASSIGN_OR_RETURN(files.program, FindProgram(storage, files));
  }
  if (files.params.empty()) {
    ASSIGN_OR_RETURN(files.params, FindCombined(storage, files));
  }
  if (files.params.empty()) {
    if (const auto pickles = Matching(storage, files, IsPickle); !pickles.empty()) {
      return RefusePickle(pickles.back());
    }
  } else if (files.program.empty()) {
    return RefuseNameless(storage, files.params);
  }
  if (std::ranges::binary_search(files.others, "__lookup_table__")) {
    return BadInput("{}: holds the SelectedRows shards of a table, which cannot be imported yet",
                    JoinPath(files.folder, "__lookup_table__"));
  }
  std::erase_if(files.others, [&](const std::string& name) {
    const std::string path = JoinPath(files.folder, name);
    return path == files.program || path == files.params;
  });
  return files;
}

}  // namespace oarlock::checkpoint::paddle
