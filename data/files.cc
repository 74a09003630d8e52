#include "data/files.h"

#include <absl/strings/str_replace.h>
#include <glob.h>

#include <algorithm>
#include <filesystem>

#include "base/storage.h"
#include "data/array_header.h"

namespace oarlock::data {
namespace {

namespace fs = std::filesystem;
using Entry = Storage::Entry;
using Paths = std::vector<std::string>;

// Each stays mapped, and Linux allows a process 65,530 mappings.
constexpr size_t kMostFiles = 25000;

// A folder that exists is itself, whatever characters its name holds.
std::string EscapeExistingFolders(const std::string& pattern) {
  fs::path folder = fs::path(pattern).parent_path();
  while (folder.has_relative_path() && LocalStorage().Find(folder) != Entry::kFolder) {
    folder = folder.parent_path();
  }
  return absl::StrReplaceAll(folder.string(),
                             {{"\\", "\\\\"}, {"*", "\\*"}, {"?", "\\?"}, {"[", "\\["}}) +
         pattern.substr(folder.string().size());
}

StatusOr<Paths> Expand(const std::string& pattern) {
  const Entry entry = LocalStorage().Find(pattern);
  if (entry == Entry::kFile) return Paths{pattern};
  if (entry == Entry::kFolder) {
    return BadInput("{0} is a folder; name its files, as in {0}/*", pattern);
  }
  glob_t found{};
  glob(EscapeExistingFolders(pattern).c_str(), GLOB_NOSORT | GLOB_MARK, nullptr, &found);
  Paths matches(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  std::ranges::sort(matches);
  Paths paths;
  for (const std::string& path : matches) {
    // Downloaders often leave an archive beside its unpacked copy: they are one file.
    const bool unpacked = path.ends_with(".gz") &&
                          std::ranges::binary_search(matches, path.substr(0, path.size() - 3));
    if (!path.ends_with('/') && !unpacked) paths.push_back(path);
  }
  if (!paths.empty()) return paths;
  return pattern.find_first_of("*?[") == std::string::npos
             ? BadInput("{}: No such file or directory", pattern)
             : BadInput("no file matches {}", pattern);
}

StatusOr<Paths> ExpandAll(const google::protobuf::RepeatedPtrField<std::string>& patterns) {
  Paths all;
  for (const std::string& pattern : patterns) {
    ASSIGN_OR_RETURN(const Paths paths, Expand(pattern));
    all.insert(all.end(), paths.begin(), paths.end());
  }
  return all;
}

// "train-images-idx3-ubyte.gz" goes with "train-labels-idx1-ubyte", gzipped or not.
StatusOr<std::string> LabelsBeside(const std::string& images) {
  const fs::path path(images);
  const fs::path name = path.extension() == ".gz" ? path.stem() : path.filename();
  const std::string labels =
      path.parent_path() /
      absl::StrReplaceAll(name.string(), {{"images", "labels"}, {"idx3", "idx1"}});
  if (fs::path(labels).filename() != name) {
    for (const std::string& candidate : {labels, labels + ".gz"}) {
      if (LocalStorage().Find(candidate) == Entry::kFile) return candidate;
    }
  }
  return BadInput("found no labels beside {}; name them, as in {{files: ..., labels: ...}}",
                  images);
}

Status SortOutIdx(FileLists& lists, bool need_labels) {
  for (const std::string& path : std::exchange(lists.examples, {})) {
    ASSIGN_OR_RETURN(InputStream stream, InputStream::Open(path));
    ASSIGN_OR_RETURN(const ArrayHeader header, ReadArrayHeader(proto::Data::IDX, stream));
    (header.row_shape.empty() ? lists.labels : lists.examples).push_back(path);
  }
  if (lists.examples.empty()) {
    return BadInput("{} holds labels; name the file of images", lists.labels.front());
  }
  if (!need_labels || !lists.labels.empty()) return OkStatus();
  for (const std::string& images : lists.examples) {
    ASSIGN_OR_RETURN(lists.labels.emplace_back(), LabelsBeside(images));
  }
  return OkStatus();
}

StatusOr<FileLists> List(const proto::Source& source, proto::Data::Format format,
                         bool need_labels) {
  FileLists lists;
  ASSIGN_OR_RETURN(lists.examples, ExpandAll(source.files()));
  ASSIGN_OR_RETURN(lists.labels, ExpandAll(source.labels()));
  if (lists.examples.empty()) return BadInput("no files are named");
  if (format == proto::Data::IDX && lists.labels.empty()) {
    RETURN_IF_ERROR(SortOutIdx(lists, need_labels));
  }
  if (!need_labels) lists.labels.clear();
  if (const size_t count = lists.examples.size() + lists.labels.size(); count > kMostFiles) {
    return BadInput("these are {} files; the limit is {}, so join some", count, kMostFiles);
  }
  return lists;
}

}  // namespace

StatusOr<FileLists> ListFiles(const proto::Source& source, proto::Data::Format format,
                              bool need_labels) {
  StatusOr<FileLists> lists = List(source, format, need_labels);
  if (lists.ok() || source.location().empty()) return lists;
  return WithContext(lists.status(), source.location());
}

}  // namespace oarlock::data
