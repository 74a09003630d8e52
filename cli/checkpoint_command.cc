#include <cstdio>
#include <memory>

#include "base/storage.h"
#include "checkpoint/report.h"
#include "cli/command.h"

namespace oarlock::cli {
namespace {

using checkpoint::Report;
using Paths = std::vector<std::string>;

constexpr char kPathHelp[] = "A checkpoint, an output folder (its newest) or a safetensors file";

// A subcommand that takes some paths and prints a report on them.
Command ReportCommand(std::string name, std::string help, const std::vector<const char*>& operands,
                      const char* operand_help, StatusOr<Report> (*make)(Storage&, const Paths&)) {
  struct Options {
    Paths paths;
    bool json = false;
  };
  const auto options = std::make_shared<Options>(Options{Paths(operands.size())});
  Command command{.name = std::move(name), .help = std::move(help)};
  for (size_t i = 0; i < operands.size(); ++i) {
    command.arguments.push_back({operands[i], &options->paths[i], operand_help, true});
  }
  command.arguments.push_back({"--json", &options->json, "Print JSON"});
  command.run = [options, make]() -> StatusOr<int> {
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

}  // namespace

Command CheckpointCommand() {
  return {
      .name = "ckpt",
      .help = "List, show, verify and compare checkpoints",
      .subcommands = {
          ReportCommand("list", "List a job's checkpoints, oldest first", {"DIR"},
                        "A job's output folder",
                        [](Storage& storage, const Paths& paths) {
                          return checkpoint::ListReport(storage, paths[0]);
                        }),
          ReportCommand("show", "Show a checkpoint's step and tensors", {"PATH"}, kPathHelp,
                        [](Storage& storage, const Paths& paths) {
                          return checkpoint::ShowReport(storage, paths[0]);
                        }),
          ReportCommand("verify", "Check every byte of a checkpoint; exit with 1 on damage",
                        {"PATH"}, kPathHelp,
                        [](Storage& storage, const Paths& paths) {
                          return checkpoint::VerifyReport(storage, paths[0]);
                        }),
          ReportCommand("diff", "Compare two checkpoints bit for bit; exit with 1 if they differ",
                        {"FIRST", "SECOND"}, kPathHelp,
                        [](Storage& storage, const Paths& paths) {
                          return checkpoint::DiffReport(storage, paths[0], paths[1]);
                        }),
      }};
}

}  // namespace oarlock::cli
