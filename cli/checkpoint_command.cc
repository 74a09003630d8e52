#include <cstdio>
#include <functional>
#include <memory>

#include "base/storage.h"
#include "checkpoint/report.h"
#include "cli/command.h"

namespace oarlock::cli {
namespace {

using checkpoint::Report;
using Paths = std::vector<std::string>;

constexpr char kPathHelp[] = "A checkpoint, an output folder (its newest) or a safetensors file";

struct Operand {
  const char* name;
  const char* help = kPathHelp;
};

// A subcommand that takes some paths and prints a report on them.
Command ReportCommand(std::string name, std::string help, const std::vector<Operand>& operands,
                      std::function<StatusOr<Report>(Storage&, const Paths&)> make) {
  struct Options {
    Paths paths;
    bool json = false;
  };
  const auto options = std::make_shared<Options>(Options{Paths(operands.size())});
  Command command{.name = std::move(name), .help = std::move(help)};
  for (size_t i = 0; i < operands.size(); ++i) {
    command.arguments.push_back({operands[i].name, &options->paths[i], operands[i].help, true});
  }
  command.arguments.push_back({"--json", &options->json, "Print JSON"});
  command.run = [options, make = std::move(make)]() -> StatusOr<int> {
    for (std::string& path : options->paths) {
      ASSIGN_OR_RETURN(path, ResolvePath(path));
    }
    ASSIGN_OR_RETURN(const Report report, make(LocalStorage(), options->paths));
    const std::string& output = options->json ? report.json : report.text;
    if (std::fputs(output.c_str(), stdout) == EOF || std::fflush(stdout) == EOF) {
      return SystemError("standard output");
    }
    return report.passed ? 0 : 1;
  };
  return command;
}

Command ConvertCommand() {
  struct Options {
    std::string layout;
    bool weights_only = false;
  };
  const auto options = std::make_shared<Options>();
  Command command =
      ReportCommand("convert", "Copy a checkpoint into either layout",
                    {{"PATH"}, {"TARGET", "The folder or file to make, which must not exist"}},
                    [options](Storage& storage, const Paths& paths) {
                      using Policy = proto::CheckpointPolicy;
                      using checkpoint::Wanted;
                      return checkpoint::ConvertReport(
                          storage, paths[0], paths[1],
                          options->layout == "combined" ? Policy::COMBINED : Policy::PER_VARIABLE,
                          options->weights_only ? Wanted::kValues : Wanted::kValuesAndSlots);
                    });
  command.arguments.push_back({"--layout",
                               &options->layout,
                               "A folder of files, or one file",
                               true,
                               {"per-variable", "combined"}});
  command.arguments.push_back({"--weights-only", &options->weights_only,
                               "Leave out slots and tables' ages and sightings, as for serving"});
  return command;
}

}  // namespace

Command CheckpointCommand() {
  return {
      .name = "ckpt",
      .help = "List, show, verify, compare, convert and import checkpoints",
      .subcommands = {
          ReportCommand("list", "List a job's checkpoints, oldest first",
                        {{"DIR", "A job's output folder"}},
                        [](Storage& storage, const Paths& paths) {
                          return checkpoint::ListReport(storage, paths[0]);
                        }),
          ReportCommand("show", "Show a checkpoint's step, tables and tensors", {{"PATH"}},
                        [](Storage& storage, const Paths& paths) {
                          return checkpoint::ShowReport(storage, paths[0]);
                        }),
          ReportCommand("verify", "Check every byte of a checkpoint; exit with 1 on damage",
                        {{"PATH"}},
                        [](Storage& storage, const Paths& paths) {
                          return checkpoint::VerifyReport(storage, paths[0]);
                        }),
          ReportCommand("diff", "Compare two checkpoints bit for bit; exit with 1 if they differ",
                        {{"FIRST"}, {"SECOND"}},
                        [](Storage& storage, const Paths& paths) {
                          return checkpoint::DiffReport(storage, paths[0], paths[1]);
                        }),
          ConvertCommand(),
          ImportPaddleCommand(),
      }};
}

}  // namespace oarlock::cli
