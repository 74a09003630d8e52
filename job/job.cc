#include "job/job.h"

#include <filesystem>

#include "base/storage.h"
#include "job/defaults.h"
#include "job/override.h"
#include "job/schema.h"
#include "job/yaml.h"

namespace oarlock::job {

StatusOr<proto::Job> Load(const std::string& path, const std::vector<std::string>& overrides) {
  constexpr int64_t kMostBytes = int64_t{4} << 20;
  RETURN_IF_ERROR(ResolvePath(path).status());
  if (!IsText(path)) return BadInput("{}: the file's name is not UTF-8 text", path);
  const StatusOr<std::string> text = LocalStorage().ReadAll(path, kMostBytes);
  if (!text.ok()) return BadInput("{}", MessageOf(text.status()));

  ASSIGN_OR_RETURN(Node tree, ParseFile(*text, path));
  if (tree.kind == Node::Kind::kNull) {
    return BadInput("{}: is empty; a job needs data, model, loss, optimizer and train", path);
  }
  RETURN_IF_ERROR(Canonicalize(tree));
  tree.place = path;
  for (const std::string& assignment : overrides) {
    RETURN_IF_ERROR(ApplyOverride(assignment, tree));
    RETURN_IF_ERROR(Canonicalize(tree));
  }

  // The defaults depend on values such as the optimizer's type, so those are checked first.
  const std::string folder = std::filesystem::path(path).parent_path();
  RETURN_IF_ERROR(Bind(tree, folder).status());
  RETURN_IF_ERROR(Complete(tree));
  return Bind(tree, folder);
}

}  // namespace oarlock::job
