#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/ids.h"
#include "checkpoint/warm_start.h"
#include "cli/flags.h"
#include "coordinator/resume.h"
#include "data/timetable.h"
#include "graph/print.h"
#include "graph/workload.h"
#include "pserver/placement.h"
#include "trainer/sharded_program.h"

namespace oarlock::cli {
namespace {

using Json = nlohmann::ordered_json;

struct Flags {
  JobFlags job;
  int pservers = 1;
  std::string checkpoint;
  bool dot = false;
  bool json = false;
};

Json DescribeVariables(const proto::Placement& placement) {
  Json variables = Json::array();
  auto placed = placement.variables();
  placed.MergeFrom(placement.tables());
  for (const proto::Variable& variable : placed) {
    Json slots = Json::array();
    for (const proto::Slot& slot : variable.slots()) slots.push_back(slot.name());
    variables.push_back(
        {{"name", variable.name()},
         {"kind", absl::AsciiStrToLower(proto::Variable::Kind_Name(variable.kind()))},
         {"shape", ShapeOf(variable)},
         {"constant", pserver::IsConstant(variable)},
         {"slots", slots}});
  }
  for (const proto::Piece& piece : placement.pieces()) {
    variables[piece.variable()]["pieces"].push_back(
        {{"pserver", piece.pserver()}, {"begin", piece.begin()}, {"end", piece.end()}});
  }
  for (int table = placement.variables_size(); table < placed.size(); ++table) {
    for (int pserver = 0; pserver < placement.pservers(); ++pserver) {
      const BucketRange buckets = BucketsOf(pserver, placement.pservers());
      variables[table]["pieces"].push_back(
          {{"pserver", pserver}, {"begin", buckets.begin}, {"end", buckets.end}});
    }
  }
  return variables;
}

Json Describe(const proto::Job& job, const graph::Workload& workload,
              const proto::Placement& placement, const proto::Program& sharded) {
  const data::Timetable timetable(job, workload.training_data->rows());
  Json plan = {
      {"examples", workload.training_data->rows()},
      {"eval_examples", workload.evaluation_data == nullptr ? 0 : workload.evaluation_data->rows()},
      {"steps_per_epoch", timetable.batching().steps_per_epoch()},
      {"steps", timetable.last_step()}};
  for (const graph::LayerOutput& layer : workload.inference.layers) {
    plan["layers"].push_back({{"name", layer.name}, {"op", layer.op}, {"shape", layer.shape}});
  }
  plan["variables"] = DescribeVariables(placement);
  std::vector<int64_t> bytes(placement.pservers());
  int64_t parameters = 0;
  for (const proto::Piece& piece : placement.pieces()) {
    const proto::Variable& variable = placement.variables(piece.variable());
    bytes[piece.pserver()] += pserver::SizeOf(piece) * (1 + variable.slots_size()) * sizeof(float);
    if (variable.kind() == proto::Variable::PARAMETER) parameters += pserver::SizeOf(piece);
  }
  plan["parameters"] = parameters;
  for (int index = 0; index < placement.pservers(); ++index) {
    plan["pservers"].push_back({{"handle", trainer::HandleName(index)}, {"bytes", bytes[index]}});
  }
  for (const proto::Op& op : sharded.ops()) plan["ops"].push_back(graph::OpText(op));
  return plan;
}

// A resume from the checkpoint if one is named, and otherwise the job's `init_from`.
StatusOr<Json> DescribeRestore(const proto::Job& job, const graph::Workload& workload,
                               const std::string& resumed) {
  ASSIGN_OR_RETURN(const std::string path,
                   resumed.empty() ? job.train().init_from().path() : ResolvePath(resumed));
  ASSIGN_OR_RETURN(const auto reader, checkpoint::Open(LocalStorage(), path));
  const std::vector<proto::Variable>& variables = workload.training.state;
  const checkpoint::Match match = checkpoint::MatchVariables(
      *reader, resumed.empty() ? job.train().init_from() : checkpoint::RestoreAll(), variables);
  Json restore = {{"source", reader->path()},    {"load", Json::array()},
                  {"initialize", Json::array()}, {"skip", match.unused},
                  {"lack", match.lacking},       {"problems", match.problems}};
  for (size_t i = 0; i < variables.size(); ++i) {
    const proto::Origin& origin = match.origins[i];
    if (!origin.tensor().empty()) {
      restore["load"].push_back({{"variable", variables[i].name()},
                                 {"tensor", origin.tensor()},
                                 {"transposed", origin.transposed()},
                                 {"slots", origin.slots()}});
    } else if (std::ranges::count(match.lacking, variables[i].name()) == 0) {
      restore["initialize"].push_back(variables[i].name());
    }
  }
  if (!resumed.empty() && reader->manifest() != nullptr && reader->manifest()->has_job()) {
    const coordinator::Changes changes = coordinator::Compare(
        *reader->manifest(), job, workload.training_data->identity(), variables);
    for (const std::string& refused : changes.refused) restore["problems"].push_back(refused);
    restore["changes"] = changes.allowed;
  }
  return restore;
}

void PrintRestore(const Json& restore) {
  const auto text = [](const Json& value) { return value.get<std::string>(); };
  fmt::print("\nRestore from {}\n", text(restore["source"]));
  for (const Json& load : restore["load"]) {
    fmt::print("  {:10}  {}{}{}{}\n", "load", text(load["variable"]),
               load["tensor"] == load["variable"] ? "" : " from " + text(load["tensor"]),
               load["transposed"] ? ", transposed" : "", load["slots"] ? ", with its slots" : "");
  }
  for (const char* list : {"initialize", "skip", "lack", "changes", "problems"}) {
    for (const Json& entry : restore.value(list, Json::array())) {
      fmt::print("  {:10}  {}\n", list, text(entry));
    }
  }
}

void Print(const Json& plan) {
  const auto text = [](const Json& value) { return value.get<std::string>(); };
  const auto shape = [](const Json& row) { return ShapeText(row["shape"].get<Shape>()); };
  size_t width = 0;
  for (const char* table : {"layers", "variables"}) {
    for (const Json& row : plan[table]) width = std::max(width, text(row["name"]).size());
  }
  fmt::print("{} examples ({} to evaluate), {} steps an epoch, {} steps in all, {} parameters\n",
             plan["examples"].dump(), plan["eval_examples"].dump(), plan["steps_per_epoch"].dump(),
             plan["steps"].dump(), plan["parameters"].dump());
  fmt::print("\nLayers\n");
  for (const Json& layer : plan["layers"]) {
    fmt::print("  {:{}}  {:15}  {}\n", text(layer["name"]), width, text(layer["op"]), shape(layer));
  }
  fmt::print("\nVariables\n");
  for (const Json& variable : plan["variables"]) {
    std::vector<int> holders;
    for (const Json& piece : variable["pieces"]) holders.push_back(piece["pserver"]);
    const auto slots = variable["slots"].get<std::vector<std::string>>();
    fmt::print("  {:{}}  {:15}  {:18}  on pserver {}{}{}\n", text(variable["name"]), width,
               variable["constant"] ? "constant" : text(variable["kind"]), shape(variable),
               fmt::join(holders, ", "), slots.empty() ? "" : "; slots ", fmt::join(slots, ", "));
  }
  fmt::print("\nPservers, by RPC client variable (a handle, which is never saved)\n");
  for (const Json& pserver : plan["pservers"]) {
    fmt::print("  {:{}}  {:.2f} MiB of dense state\n", text(pserver["handle"]), width,
               pserver["bytes"].get<double>() / (1 << 20));
  }
  fmt::print("\nSharded graph\n");
  for (const Json& op : plan["ops"]) fmt::print("  {}\n", text(op));
  if (plan.contains("restore")) PrintRestore(plan["restore"]);
}

StatusOr<int> Plan(const Flags& flags) {
  ASSIGN_OR_RETURN(const proto::Job job, flags.job.Load());
  ASSIGN_OR_RETURN(const graph::Workload workload, graph::OpenWorkload(job));
  const graph::TrainingProgram& training = workload.training;
  const proto::Placement placement = pserver::Place(training.state, flags.pservers);
  const proto::Program sharded =
      trainer::ShardProgram(training.program, placement, training.lookups, training.contributions);
  if (flags.dot) {
    fmt::print("{}", graph::DotText(sharded));
    return 0;
  }
  Json plan = Describe(job, workload, placement, sharded);
  const bool restores = !flags.checkpoint.empty() || job.train().has_init_from();
  if (restores) {
    ASSIGN_OR_RETURN(plan["restore"], DescribeRestore(job, workload, flags.checkpoint));
  }
  if (flags.json) {
    fmt::print("{}\n", plan.dump(2));
  } else {
    Print(plan);
  }
  if (!restores || plan["restore"]["problems"].empty()) return 0;
  return BadInput("{}: the restore would be refused, for the problems listed", job.location());
}

}  // namespace

Command PlanCommand() {
  auto flags = std::make_shared<Flags>();
  return {
      "plan", "Check a job, and show its layers, placement, sharded graph and restore",
      flags->job.arguments() + Arguments{{"--pservers", &flags->pservers, "Place on so many"},
                                         {"--checkpoint", &flags->checkpoint,
                                          "Report on a resume from this, rather than on init_from"},
                                         {"--dot", &flags->dot, "Print the graph for Graphviz"},
                                         {"--json", &flags->json, "Print JSON"}},
      [flags] { return Plan(*flags); }};
}

}  // namespace oarlock::cli
