#include "coordinator/run.h"

#include <absl/strings/str_join.h>
#include <google/protobuf/util/json_util.h>

#include <random>

#include "checkpoint/reader.h"
#include "coordinator/resume.h"
#include "graph/workload.h"

namespace oarlock::coordinator {
namespace {

std::string RecordPath(const Run& run) { return run.folder + "/run.json"; }

Status ReadRecord(Storage& storage, Run& run) {
  constexpr int64_t kMostBytes = 1 << 16;
  const StatusOr<std::string> text = storage.ReadAll(RecordPath(run), kMostBytes);
  if (absl::IsNotFound(text.status())) {
    std::random_device random;
    run.record.set_id(fmt::format("{:08x}{:08x}", random(), random()));
    return OkStatus();
  }
  RETURN_IF_ERROR(text.status());
  if (google::protobuf::util::JsonStringToMessage(*text, &run.record).ok()) return OkStatus();
  return BadInput("{}: is damaged, or is not Oarlock's; once the job is stopped it may be deleted",
                  RecordPath(run));
}

Status CheckStart(Storage& storage, const Run& run) {
  const proto::Train& train = run.job.train();
  if (train.init_from().empty()) return OkStatus();
  const auto reader = checkpoint::Open(storage, train.init_from());
  const Status status =
      reader.ok() ? checkpoint::CheckHolds(**reader, {run.variables.begin(), run.variables.end()},
                                           checkpoint::Wanted::kValues)
                  : reader.status();
  if (status.ok()) return status;
  return BadInput("{}: train.init_from: {}", train.location(), MessageOf(status));
}

Status CheckResume(Storage& storage, const checkpoint::Listed& newest, Run& run) {
  ASSIGN_OR_RETURN(const auto reader, checkpoint::Open(storage, newest.path));
  const proto::Manifest& manifest = *reader->manifest();
  const Changes changes = Compare(manifest, run.job, run.data, run.variables);
  if (!changes.refused.empty()) {
    return BadInput(
        "{}: cannot resume from {}: {}. Undo that, or choose another --out (train.init_from "
        "carries weights over)",
        run.job.location(), newest.path, absl::StrJoin(changes.refused, "; "));
  }
  run.changes = changes.allowed;
  run.checkpoint = {newest.step, newest.path, manifest.arithmetic()};
  run.finished = run.timetable().EndsAt(newest.step) && run.record.has_finished_step() &&
                 run.record.finished_step() == newest.step &&
                 storage.Find(run.folder + "/summary.json") == Storage::Entry::kFile;
  return OkStatus();
}

}  // namespace

std::string Run::FinishedText() const {
  return fmt::format(
      "this job already finished, at step {}; to go on, raise train.epochs or train.steps, and to "
      "start again, choose an --out other than {}",
      checkpoint->step, folder);
}

StatusOr<Run> OpenRun(Storage& storage, proto::Job job, const std::string& folder) {
  ASSIGN_OR_RETURN(graph::Workload workload, graph::OpenWorkload(job));
  Run run = {.job = std::move(job),
             .folder = folder,
             .data = workload.training_data->identity(),
             .variables = std::move(workload.training.state)};

  auto lock = storage.Lock(folder);
  if (absl::IsAlreadyExists(lock.status())) {
    return BadInput("{}: another job is using this output folder; stop it, or choose another --out",
                    folder);
  }
  if (!lock.ok()) return BadInput("cannot use the output folder: {}", MessageOf(lock.status()));
  run.lock = *std::move(lock);

  RETURN_IF_ERROR(ReadRecord(storage, run));
  ASSIGN_OR_RETURN(const auto checkpoints, checkpoint::List(storage, folder));
  RETURN_IF_ERROR(checkpoints.empty() ? CheckStart(storage, run)
                                      : CheckResume(storage, checkpoints.back(), run));
  return run;
}

Status WriteRecord(Storage& storage, const Run& run) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = options.preserve_proto_field_names = true;
  std::string text;
  OARLOCK_CHECK(google::protobuf::util::MessageToJsonString(run.record, &text, options).ok());
  return storage.WriteAll(RecordPath(run), text);
}

}  // namespace oarlock::coordinator
