#include <cstdio>
#include <memory>

#include "base/storage.h"
#include "checkpoint/paddle/import.h"
#include "cli/command.h"

namespace oarlock::cli {
namespace {

struct ImportOptions {
  checkpoint::paddle::Source source;
  std::string target;
  std::string layout;
  bool json = false;
};

StatusOr<int> ImportPaddle(ImportOptions options) {
  auto& [source, target, layout, json] = options;
  ASSIGN_OR_RETURN(source.path, ResolvePath(source.path));
  ASSIGN_OR_RETURN(target, ResolvePath(target));
  for (std::string* path : {&source.program, &source.params}) {
    if (path->empty()) continue;
    ASSIGN_OR_RETURN(*path, ResolvePath(*path));
  }
  const bool combined = layout.empty() ? target.ends_with(".safetensors") : layout == "combined";
  ASSIGN_OR_RETURN(
      const checkpoint::Report report,
      checkpoint::paddle::ImportModel(
          LocalStorage(), source, target,
          combined ? proto::CheckpointPolicy::COMBINED : proto::CheckpointPolicy::PER_VARIABLE));
  std::fputs((json ? report.json : report.text).c_str(), stdout);
  return 0;
}

}  // namespace

Command ImportPaddleCommand() {
  const auto options = std::make_shared<ImportOptions>();
  return {
      .name = "import-paddle",
      .help = "Make a checkpoint from a PaddlePaddle model",
      .arguments = {{"PATH", &options->source.path, "A model's folder, or its .pdmodel file", true},
                    {"TARGET", &options->target, "The new checkpoint", true},
                    {"--layout",
                     &options->layout,
                     "Default: combined if TARGET ends in .safetensors",
                     false,
                     {"per-variable", "combined"}},
                    {"--program", &options->source.program,
                     "The program, if it is not __model__, model or *.pdmodel"},
                    {"--params", &options->source.params,
                     "The combined file, if it is not __params__, params or *.pdiparams"},
                    {"--json", &options->json, "Print JSON"}},
      .run = [options] { return ImportPaddle(*options); }};
}

}  // namespace oarlock::cli
