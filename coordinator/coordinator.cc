#include "coordinator/coordinator.h"

#include <algorithm>
#include <set>

#include "base/log.h"
#include "base/random.h"
#include "base/version.h"
#include "coordinator/recovery.h"
#include "kernels/optimizer.h"
#include "pserver/placement.h"

namespace oarlock::coordinator {
namespace {

constexpr absl::Duration kReminderInterval = absl::Seconds(10);
// Generations in a row that a broken link may end while every member is alive and no step is made.
constexpr int kMostLinksLost = 3;
constexpr absl::Duration kGraceWhenFinished = absl::Seconds(3);

uint64_t Fingerprint(const Run& run, const proto::Placement& placement) {
  return StreamKey(0, run.job.SerializeAsString() + run.data.SerializeAsString() +
                          placement.SerializeAsString()) |
         1;  // Zero stands for no state.
}

std::string Count(size_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

proto::Envelope OutcomeOf(const rpc::Ending& ending) {
  proto::Envelope order;
  order.mutable_outcome()->set_code(static_cast<int>(ending.status.code()));
  order.mutable_outcome()->set_message(MessageOf(ending.status));
  order.mutable_outcome()->set_signal(ending.signal);
  return order;
}

}  // namespace

Coordinator::Coordinator(rpc::Environment environment, Run run, const Options& options)
    : Role(std::move(environment)),
      run_(std::move(run)),
      options_(options),
      timetable_(run_.timetable()),
      placement_(pserver::Place(run_.variables, options.pservers)),
      fingerprint_(Fingerprint(run_, placement_)),
      saver_(environment_, run_, options.pservers),
      recorder_(environment_.storage, {.folder = run_.folder,
                                       .log_every = run_.job.train().log_every(),
                                       .last_step = timetable_.last_step(),
                                       .steps_per_epoch = timetable_.batching().steps_per_epoch(),
                                       .learning_rate =
                                           [this](int64_t step) {
                                             return kernels::LearningRate(run_.job.optimizer(),
                                                                          step,
                                                                          timetable_.last_step());
                                           },
                                       .terminal = options.terminal}),
      gathering_since_(environment_.now()),
      last_reminder_(gathering_since_),
      step_(run_.checkpoint ? run_.checkpoint->step : 0) {
  if (run_.finished) return;
  for (const std::string& change : run_.changes) LogInfo("resuming with a change: {}", change);
}

void Coordinator::Signal(int number) { Stop({.signal = number}); }

// A generation with no trainers brings the pservers to one step, whatever the trainers are doing.
void Coordinator::Stop(rpc::Ending ending) {
  if (stopping_) return;
  stopping_ = std::move(ending);
  if (started_) LogInfo("stopping: saving first");
  Regather();
}

Status Coordinator::OnMessage(rpc::LinkId link, rpc::Message message) {
  const proto::Envelope& report = message.header;
  const Member* member = roster_.Find(link);
  if (member == nullptr) {
    if (report.has_join()) OnJoin({link, report.join()});
    return OkStatus();
  }
  if (report.has_outcome()) {
    const bool bad_input =
        report.outcome().code() == static_cast<int>(StatusCode::kInvalidArgument);
    return Error(bad_input ? StatusCode::kInvalidArgument : StatusCode::kAborted, "{} (from {})",
                 report.outcome().message(), member->Name());
  }
  if (report.has_stop_request()) Signal(std::clamp(report.stop_request().signal(), 1, 64));
  // A step that was committed is worth recording, whatever has happened since.
  if (report.has_progress()) {
    links_lost_ = 0;
    return recorder_.AddSteps(report.progress().steps());
  }
  if (report.generation() != run_.record.generation()) return OkStatus();

  if (phase_ == Phase::kFencing ? report.has_fenced()
                                : phase_ == Phase::kLoading && report.has_loaded()) {
    answers_[link] = report.fenced();
    if (answers_.size() < pservers_.size()) return OkStatus();
    if (phase_ == Phase::kFencing) return Load();
    Start();
  }
  if (report.has_saved()) RETURN_IF_ERROR(saver_.OnSaved(link, report.saved()));
  if (phase_ != Phase::kRunning) return OkStatus();
  if (report.has_link_lost()) return OnLinkLost(*member, report.link_lost().reason());
  if (report.has_evaluation()) RETURN_IF_ERROR(OnEvaluation(report.evaluation()));
  return FinishIfDone();
}

void Coordinator::OnJoin(Member member) {
  const proto::Join& join = member.join;
  const bool served_before = !join.run_id().empty();
  Status refusal;
  if (join.build() != Version()) {
    refusal = BadInput("it is Oarlock {}, and this job runs {}", join.build(), Version());
  } else if (served_before && join.run_id() != run_.record.id()) {
    refusal = BadInput("it belongs to another job");
  }
  if (!refusal.ok()) {
    refusal = WithContext(refusal, "refused " + member.Name());
    LogWarning("{}", MessageOf(refusal));
    Send(member, OutcomeOf({refusal}));
    return environment_.transport.Close(member.link);
  }
  proto::Envelope welcome;
  welcome.mutable_welcome()->set_run_id(run_.record.id());
  Send(member, std::move(welcome));
  inherited_ |= served_before && !started_;
  if (started_) LogInfo("{} has joined", member.Name());

  // A pserver too many is a spare, and changes nothing until another is lost.
  const bool takes_part = member.is_trainer() && !stopping_;
  roster_.Add(std::move(member));
  if (takes_part) Regather();
}

Status Coordinator::OnClosed(rpc::LinkId link, const Status& reason) {
  const Member* member = roster_.Find(link);
  if (member == nullptr) return OkStatus();
  const bool was_needed =
      member->is_trainer() ? !stopping_ : std::ranges::count(pservers_, link, &Member::link) > 0;
  if (was_needed) {
    LogWarning("lost {}: {}", member->Name(), MessageOf(reason));
    run_.record.set_restarts(run_.record.restarts() + 1);
    links_lost_ = 0;
    Regather();
  }
  roster_.Remove(link);
  return OkStatus();
}

Status Coordinator::OnLinkLost(const Member& trainer, const std::string& reason) {
  if (stopping_) return OkStatus();
  if (++links_lost_ > kMostLinksLost) {
    return Error(StatusCode::kUnavailable, "{} cannot keep a link to {}; check its --advertise",
                 trainer.Name(), reason);
  }
  Regather();
  return OkStatus();
}

void Coordinator::Regather() {
  if (phase_ != Phase::kGathering) gathering_since_ = last_reminder_ = environment_.now();
  phase_ = Phase::kGathering;
}

StatusOr<bool> Coordinator::Work() {
  if (phase_ == Phase::kGathering) {
    RETURN_IF_ERROR(Gather());
  } else if (phase_ == Phase::kRunning && !stopping_ && saver_.TakeDue()) {
    // One Ready that asks for it makes every pserver save.
    proto::Envelope order;
    order.mutable_save();
    Send(pservers_[0], std::move(order));
  }
  return false;
}

Status Coordinator::Gather() {
  const std::string missing = Missing();
  const absl::Time now = environment_.now();
  if (run_.finished) {
    // Members that are on their way should hear of it too, rather than wait in vain.
    if (missing.empty() || now - gathering_since_ >= kGraceWhenFinished) Dismiss({});
    return OkStatus();
  }
  if (stopping_ && (!missing.empty() || !(started_ || inherited_))) {
    if (started_) LogWarning("cannot save without {}", missing);
    Dismiss(*stopping_);
    return OkStatus();
  }
  if (missing.empty()) return Fence();
  if (now - gathering_since_ >= environment_.patience) {
    Stop({Error(StatusCode::kDeadlineExceeded, "gave up after {} of waiting for {}",
                absl::FormatDuration(environment_.patience), missing)});
  } else if (now - last_reminder_ >= kReminderInterval) {
    last_reminder_ = now;
    LogInfo("waiting for {}", missing);
  }
  return OkStatus();
}

std::string Coordinator::Missing() const {
  const int wanted_trainers = stopping_ ? 0 : started_ || inherited_ ? 1 : options_.trainers;
  std::string missing;
  const auto note = [&](int wanted, size_t joined, const char* role) {
    if (joined >= wanted) return;
    missing += fmt::format("{}{} of {}", missing.empty() ? "" : " and ", wanted - joined,
                           Count(wanted, role));
  };
  note(options_.pservers, roster_.Pservers().size(), "pserver");
  note(wanted_trainers, roster_.Trainers().size(), "trainer");
  return missing;
}

Status Coordinator::Fence() {
  if (!stopping_) SettleArithmetic();
  proto::RunRecord& record = run_.record;
  if (!started_ && inherited_) record.set_restarts(record.restarts() + 1);
  record.set_generation(record.generation() + 1);
  record.clear_finished_step();
  // A successor must never use this number again, so it is durable before anyone hears of it.
  RETURN_IF_ERROR(WriteRecord(environment_.storage, run_));

  pservers_ = roster_.Pservers();
  pservers_.resize(options_.pservers);
  proto::Envelope order;
  order.mutable_fence();
  for (const Member& trainer : roster_.Trainers()) Send(trainer, order);
  for (const Member& pserver : pservers_) Send(pserver, order);
  answers_.clear();
  evaluations_.clear();
  phase_ = Phase::kFencing;
  started_ = true;
  return OkStatus();
}

void Coordinator::SettleArithmetic() {
  const std::vector<Member> trainers = roster_.Trainers();
  proto::Arithmetic recorded;
  if (started_ || inherited_) {
    recorded = run_.record.arithmetic();
  } else if (run_.checkpoint) {
    recorded = run_.checkpoint->arithmetic;
  }
  const proto::Arithmetic chosen = ChooseArithmetic(run_.job, recorded, trainers);
  for (const Member& trainer : trainers) {
    const std::string departure =
        DescribeDeparture(recorded.device().empty() ? chosen : recorded, chosen, trainer);
    if (!departure.empty() && std::exchange(bits_comparable_, false)) {
      LogWarning("this run is no longer bit-comparable with others: {}", departure);
    }
  }
  *run_.record.mutable_arithmetic() = chosen;
  if (started_) return;
  LogInfo("training {} in {}", run_.job.location(), run_.folder);
  LogInfo("{} and {}; {} a step, {} a trainer", Count(trainers.size(), "trainer"),
          Count(options_.pservers, "pserver"),
          fmt::format("{} micro-batch{}", chosen.micro_batches(),
                      chosen.micro_batches() == 1 ? "" : "es"),
          Count(chosen.threads(), "thread"));
  std::set<std::string> devices;
  for (const Member& trainer : trainers) devices.insert(trainer.join.device_description());
  for (const std::string& device : devices) LogInfo("device: {}", device);
}

Status Coordinator::Load() {
  std::vector<proto::Fenced> states;
  for (const Member& pserver : pservers_) states.push_back(answers_[pserver.link]);
  const std::optional<Agreement> agreement = Reconcile(states, fingerprint_);
  const bool rolled_back = !agreement && (loaded_ || inherited_);

  proto::Envelope order;
  proto::Load& load = *order.mutable_load();
  if (agreement) {
    std::ranges::sort(pservers_, {},
                      [&](const Member& each) { return answers_[each.link].index(); });
    step_ = agreement->step;
    *load.mutable_catch_up() = agreement->catch_up;
  } else if (stopping_) {
    Dismiss(*stopping_);  // They hold nothing that a checkpoint does not.
    return OkStatus();
  } else {
    *load.mutable_placement() = placement_;
    step_ = run_.checkpoint ? run_.checkpoint->step : 0;
    if (run_.checkpoint) {
      load.set_checkpoint(run_.checkpoint->path);
      LogInfo("{} step {}, from {}", rolled_back ? "going back to" : "resuming at", step_,
              load.checkpoint());
    } else {
      load.set_init_from(run_.job.train().init_from());
      if (rolled_back) LogInfo("going back to step 0: there is no checkpoint yet");
      if (!load.init_from().empty()) LogInfo("weights from {}", load.init_from());
    }
  }
  load.set_step(step_);
  load.set_fingerprint(fingerprint_);
  load.set_micro_batches(run_.record.arithmetic().micro_batches());
  load.set_seed(run_.job.seed());
  load.set_total_steps(timetable_.last_step());
  load.set_clipping(run_.job.optimizer().clip_norm() > 0);
  load.set_output_folder(run_.folder);
  for (size_t index = 0; index < pservers_.size(); ++index) {
    load.set_index(static_cast<int>(index));
    load.set_threads(ShareOfCpus(pservers_[index], pservers_));
    Send(pservers_[index], order);
  }
  saver_.StartGeneration(step_, rolled_back);
  answers_.clear();
  phase_ = Phase::kLoading;
  loaded_ = true;
  return OkStatus();
}

void Coordinator::Start() {
  phase_ = Phase::kRunning;
  if ((stopping_ || timetable_.EndsAt(step_)) && !saver_.HasSaved(step_)) {
    proto::Envelope order;
    order.mutable_save()->set_now(true);
    for (const Member& pserver : pservers_) Send(pserver, order);
  }
  if (stopping_) return;

  proto::Envelope order;
  proto::Assign& assign = *order.mutable_assign();
  *assign.mutable_job() = run_.job;
  *assign.mutable_data() = run_.data;
  *assign.mutable_placement() = placement_;
  *assign.mutable_arithmetic() = run_.record.arithmetic();
  for (const Member& pserver : pservers_) assign.add_pservers(pserver.join.address());
  assign.set_step(step_);
  assign.set_evaluate_first(evaluated_step_ != step_ && timetable_.EvaluatesAt(step_));
  const std::vector<Member> trainers = roster_.Trainers();
  const int parts = assign.arithmetic().micro_batches();
  const int working = std::min(static_cast<int>(trainers.size()), parts);
  for (int index = 0; index < trainers.size(); ++index) {
    assign.set_first_part(parts * std::min(index, working) / working);
    assign.set_end_part(parts * std::min(index + 1, working) / working);
    Send(trainers[index], order);
  }
  if (working < trainers.size()) {
    LogInfo("{} standing by: train.micro_batches is {}",
            Count(trainers.size() - working, "trainer"), parts);
  }
}

Status Coordinator::OnEvaluation(const proto::Evaluation& evaluation) {
  std::map<int, proto::MetricSums>& parts = evaluations_[evaluation.step()];
  parts[evaluation.part()] = evaluation.sums();
  if (parts.size() < run_.record.arithmetic().micro_batches()) return OkStatus();
  proto::MetricSums total;
  for (const auto& [part, sums] : parts) telemetry::Merge(sums, total);
  evaluations_.erase(evaluation.step());
  evaluated_step_ = evaluation.step();
  return recorder_.AddEvaluation(evaluated_step_, telemetry::Summarize(run_.job, total));
}

Status Coordinator::FinishIfDone() {
  const bool finished = timetable_.EndsAt(evaluated_step_) && saver_.HasSaved(evaluated_step_);
  if (!finished && !(stopping_ && saver_.HasSaved(step_))) return OkStatus();
  const int64_t step = run_.checkpoint->step;
  RETURN_IF_ERROR(recorder_.WriteSummary({.step = step,
                                          .examples = timetable_.batching().ExamplesBefore(step),
                                          .restarts = run_.record.restarts(),
                                          .finished = finished}));
  if (finished) {
    run_.record.set_finished_step(step);
    RETURN_IF_ERROR(WriteRecord(environment_.storage, run_));
  } else {
    LogInfo("stopped at step {}; the same command resumes", step);
  }
  Dismiss(finished ? rpc::Ending() : *stopping_);
  return OkStatus();
}

void Coordinator::Fail(const Status& error) {
  recorder_.EndInterval().IgnoreError();
  Dismiss({error});
}

void Coordinator::Send(const Member& member, proto::Envelope order) {
  order.set_generation(run_.record.generation());
  environment_.transport.Send(member.link, {std::move(order)});
}

void Coordinator::Dismiss(const rpc::Ending& ending) {
  for (const Member& member : roster_.members()) Send(member, OutcomeOf(ending));
  End(ending);
}

}  // namespace oarlock::coordinator
