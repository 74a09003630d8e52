#include "coordinator/saver.h"

#include "base/log.h"
#include "checkpoint/writer.h"

namespace oarlock::coordinator {
namespace {

// So that failures which come faster than the saves cannot stop progress.
constexpr absl::Duration kSaveAfterRollback = absl::Seconds(5);

}  // namespace

Saver::Saver(const rpc::Environment& environment, Run& run, int pservers)
    : environment_(environment), run_(run), pservers_(pservers) {
  RestartClock();
}

void Saver::StartGeneration(int64_t step, bool rolled_back) {
  pending_.clear();
  requested_ = false;
  const absl::Time now = environment_.now();
  if (rolled_back) due_ = std::min(due_, now + kSaveAfterRollback);
  if (run_.timetable().SavesWithin(run_.checkpoint ? run_.checkpoint->step : 0, step)) due_ = now;
}

bool Saver::TakeDue() { return environment_.now() >= due_ && !std::exchange(requested_, true); }

Status Saver::OnSaved(rpc::LinkId pserver, const proto::Saved& saved) {
  Pending& pending = pending_[saved.step()];
  if (pending.pservers.insert(pserver).second) {
    pending.manifest.mutable_shards()->MergeFrom(saved.shards());
  }
  if (pending.pservers.size() < pservers_) return OkStatus();
  return Publish(saved.step(), std::move(pending_.extract(saved.step()).mapped().manifest));
}

Status Saver::Publish(int64_t step, proto::Manifest manifest) {
  manifest.set_step(step);
  manifest.set_examples(run_.timetable().batching().ExamplesBefore(step));
  *manifest.mutable_job() = run_.job;
  *manifest.mutable_data() = run_.data;
  *manifest.mutable_arithmetic() = run_.record.arithmetic();
  manifest.mutable_variables()->Assign(run_.variables.begin(), run_.variables.end());
  Storage& storage = environment_.storage;
  ASSIGN_OR_RETURN(std::string path,
                   checkpoint::Publish(storage, run_.folder, std::move(manifest)));
  LogInfo("saved {}", path);
  run_.checkpoint = {step, std::move(path), run_.record.arithmetic()};
  RestartClock();
  // What is left is only debris, and the next save tries again.
  const Status pruned = checkpoint::Prune(storage, run_.folder, run_.job.checkpoint().keep());
  if (!pruned.ok()) LogWarning("could not remove an old checkpoint: {}", MessageOf(pruned));
  return OkStatus();
}

void Saver::RestartClock() {
  const double seconds = run_.job.checkpoint().every_seconds();
  due_ = seconds > 0 ? environment_.now() + absl::Seconds(seconds) : absl::InfiniteFuture();
  requested_ = false;
}

}  // namespace oarlock::coordinator
