#include "trainer/shift.h"

#include <algorithm>

#include "base/log.h"
#include "pserver/placement.h"

namespace oarlock::trainer {
namespace {

constexpr absl::Duration kReportInterval = absl::Milliseconds(100);
// A grouped metric keeps something of each example, so its sums are sent in instalments.
constexpr int kMostGroupedExamples = 1 << 16;
constexpr absl::Duration kLongWait = absl::Seconds(30);

// The coordinator made the placement from its own view of the same files.
Status CheckAgreement(const proto::Assign& assign, const graph::Workload& workload) {
  const std::string change =
      data::DescribeChange(assign.data(), workload.training_data->identity());
  if (!change.empty()) return BadInput("the data is not what the coordinator read: {}", change);
  const auto same = [](const proto::Variable& ours, const proto::Variable& theirs) {
    return ours.name() == theirs.name() && ShapeOf(ours) == ShapeOf(theirs) &&
           pserver::ContributionSize(ours, 1) == pserver::ContributionSize(theirs, 1);
  };
  auto placed = assign.placement().variables();
  placed.MergeFrom(assign.placement().tables());
  if (!std::ranges::equal(workload.training.state, placed, same)) {
    return Error(StatusCode::kFailedPrecondition, "its model is not the coordinator's");
  }
  return OkStatus();
}

}  // namespace

Shift::Shift(const rpc::Environment& environment, proto::Assign assign,
             const graph::Workload& workload, Reporter report)
    : environment_(environment),
      assign_(std::move(assign)),
      workload_(workload),
      timetable_(assign_.job(), workload_.training_data->rows(),
                 assign_.arithmetic().micro_batches()),
      report_(std::move(report)),
      last_report_(absl::InfinitePast()),
      last_work_(environment.now()) {}

StatusOr<std::unique_ptr<Shift>> Shift::Create(const rpc::Environment& environment,
                                               kernels::Device& device,
                                               const graph::Workload& workload,
                                               proto::Assign assign, int64_t generation,
                                               Reporter report) {
  RETURN_IF_ERROR(CheckAgreement(assign, workload));
  std::unique_ptr<Shift> shift(
      new Shift(environment, std::move(assign), workload, std::move(report)));
  const proto::Assign& order = shift->assign_;

  device.SetThreads(order.arithmetic().threads());
  shift->client_.emplace(
      environment.transport, order.placement(),
      pserver::Client::Options{{order.pservers().begin(), order.pservers().end()},
                               generation,
                               order.step(),
                               order.job().optimizer().clip_norm()});
  ASSIGN_OR_RETURN(shift->replica_, Replica::Create(device, *shift->client_));
  ASSIGN_OR_RETURN(
      shift->stepper_,
      Stepper::Create(environment, workload.training, *shift->replica_, *workload.training_data,
                      shift->timetable_, order.first_part(), order.end_part()));
  if (workload.evaluation_data != nullptr) {
    ASSIGN_OR_RETURN(
        shift->inference_,
        Inference::Create(workload.inference, Scorer::Fetches(workload.inference), *shift->replica_,
                          *workload.evaluation_data,
                          InferenceRows(order.job(), order.arithmetic().micro_batches())));
    shift->scorer_.emplace(order.job(), workload.inference, *shift->inference_);
  }
  if (order.evaluate_first()) shift->StartEvaluation(order.first_part());
  return shift;
}

StatusOr<bool> Shift::Work() {
  if (!evaluation_ && timetable_.EndsAt(client_->step())) return false;
  ASSIGN_OR_RETURN(const bool worked, evaluation_ ? Evaluate() : Train());
  const absl::Time now = environment_.now();
  if (worked) {
    last_work_ = now;
  } else if (now - last_work_ >= kLongWait) {
    last_work_ = now;
    LogWarning("step {} is still waiting for {}", client_->step() + 1, client_->Awaited());
  }
  if (now - last_report_ >= kReportInterval) ReportProgress();
  return worked;
}

StatusOr<bool> Shift::Train() {
  ASSIGN_OR_RETURN(const Stepper::State state, stepper_->Work());
  if (state != Stepper::State::kCommitted) return state == Stepper::State::kWorking;
  if (assign_.first_part() == 0) *unreported_.add_steps() = stepper_->record();
  if (timetable_.EndsAt(client_->step()) ||
      (inference_ && timetable_.EvaluatesAt(client_->step()))) {
    ReportProgress();
    StartEvaluation(assign_.first_part());
  }
  return true;
}

// The evaluation data is cut into parts as a batch is, so metrics do not depend on the trainers.
void Shift::StartEvaluation(int part) {
  evaluation_.emplace();
  evaluation_->set_step(client_->step());
  evaluation_->set_part(part);
  const int64_t rows = inference_ ? workload_.evaluation_data->rows() : 0;
  unevaluated_ = rows == 0 ? data::Range()
                           : data::Batching{rows, rows, timetable_.batching().parts}.Part(0, part);
}

StatusOr<bool> Shift::Evaluate() {
  if (!client_->has_all_values()) return false;
  if (unevaluated_.rows > 0) {
    ASSIGN_OR_RETURN(const bool ran, inference_->RunBatch(unevaluated_));
    if (!ran) return false;
    RETURN_IF_ERROR(scorer_->AddBatch(*evaluation_->mutable_sums()));
    if (evaluation_->sums().groups_size() >= kMostGroupedExamples) {
      proto::Envelope report;
      report.mutable_evaluation()->Swap(&*evaluation_);
      report.mutable_evaluation()->set_partial(true);
      evaluation_->set_step(report.evaluation().step());
      evaluation_->set_part(report.evaluation().part());
      report_(std::move(report));
    }
    return true;
  }
  proto::Envelope report;
  *report.mutable_evaluation() = *std::exchange(evaluation_, std::nullopt);
  if (const int next = report.evaluation().part() + 1; next < assign_.end_part()) {
    StartEvaluation(next);
  }
  report_(std::move(report));
  stepper_->RestartClock();
  return true;
}

void Shift::ReportProgress() {
  if (unreported_.steps().empty()) return;
  proto::Envelope report;
  *report.mutable_progress() = std::exchange(unreported_, {});
  report_(std::move(report));
  last_report_ = environment_.now();
}

}  // namespace oarlock::trainer
