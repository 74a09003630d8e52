#include "job/job.h"

#include <filesystem>

#include "base/storage.h"
#include "job/defaults.h"
#include "job/override.h"
#include "job/schema.h"
#include "job/yaml.h"

namespace oarlock::job {

namespace {

// `eval` and `holdout` exclude each other, so the one that --set gives replaces the file's other.
void PreferOverride(Node& job) {
  Node* data = job.Find("data");
  const Node* eval = data == nullptr ? nullptr : data->Find("eval");
  const Node* holdout = data == nullptr ? nullptr : data->Find("holdout");
  if (eval == nullptr || holdout == nullptr ||
      eval->from_command_line == holdout->from_command_line)
    return;
  const std::string replaced = eval->from_command_line ? "holdout" : "eval";
  std::erase_if(data->children, [&](const Node& entry) { return entry.key == replaced; });
}

}  // namespace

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

  PreferOverride(tree);

  // The defaults depend on values such as the optimizer's type, so those are checked first.
  const std::string folder = std::filesystem::path(path).parent_path();
  RETURN_IF_ERROR(Bind(tree, folder).status());
  RETURN_IF_ERROR(Complete(tree));
  return Bind(tree, folder);
}

}  // namespace oarlock::job
