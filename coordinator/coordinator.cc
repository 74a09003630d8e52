#include "coordinator/coordinator.h"

#include <algorithm>
#include <set>

#include "base/log.h"
#include "base/version.h"
#include "checkpoint/layout.h"
#include "coordinator/orders.h"
#include "kernels/optimizer.h"
#include "pserver/placement.h"

namespace oarlock::coordinator {
namespace {

constexpr absl::Duration kReminderInterval = absl::Seconds(10);
// Generations in a row that a broken link may end while every member is alive and no step is made.
constexpr int kMostLinksLost = 3;
// For members that are already trying to join.
constexpr absl::Duration kGrace = absl::Seconds(3);

std::string Count(size_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace

Coordinator::Coordinator(rpc::Environment environment, Run run, const Options& options)
    : Role(std::move(environment)),
      run_(std::move(run)),
      options_(options),
      timetable_(run_.timetable()),
      placement_(pserver::Place(run_.variables, options.pservers)),
      saver_(environment_, run_, options.pservers),
      files_(environment_.transport, environment_.storage,
             {run_.record.id(), checkpoint::CheckpointsFolder(run_.folder), run_.start.path}),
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
  *run_.record.mutable_contact() = options_.contact;
  if (run_.finished) return;
  for (const std::string& change : run_.changes) LogInfo("resuming with a change: {}", change);
}

void Coordinator::Signal(int number) { Stop({.signal = number}); }

// A generation with no trainers brings the pservers to one step, whatever the trainers are doing.
void Coordinator::Stop(rpc::Ending ending, bool save) {
  if (stopping_) return;
  stopping_ = std::move(ending);
  saves_on_stop_ = save;
  if (started_ && save) LogInfo("stopping: saving first");
  Regather();
}

Status Coordinator::OnMessage(rpc::LinkId link, rpc::Message message) {
  if (const Member* member = roster_.Find(link)) return OnReport(*member, message.header);
  if (message.header.has_join()) {
    // Members hold on to the run's id, so a successor must find the same one.
    if (run_.record.generation() == 0 && roster_.members().empty()) {
      RETURN_IF_ERROR(WriteRecord(environment_.storage, run_));
    }
    OnJoin({link, message.header.join()});
  }
  if (message.header.has_file_request()) files_.OnRequest(link, message);
  if (message.header.has_save_request()) OnSaveRequest(link, message.header.save_request());
  return OkStatus();
}

Status Coordinator::OnReport(const Member& member, const proto::Envelope& report) {
  if (report.has_outcome()) return OnFailure(member, report.outcome());
  if (report.has_stop_request()) Signal(std::clamp(report.stop_request().signal(), 1, 64));
  // A step that was committed is worth recording, whatever has happened since.
  if (report.has_progress()) {
    links_lost_ = 0;
    return recorder_.AddSteps(report.progress().steps());
  }
  if (report.has_saved()) saver_.OnSaved(member.link, report.saved());
  if (report.generation() != run_.record.generation() || phase_ == Phase::kGathering)
    return OkStatus();
  if (report.has_link_lost()) return OnLinkLost(member, report.link_lost().reason());
  if (report.has_evaluation()) return OnEvaluation(report.evaluation());
  if (phase_ == Phase::kFencing ? !report.has_fenced()
                                : phase_ != Phase::kLoading || !report.has_loaded()) {
    return OkStatus();
  }
  if (const std::string& damage = report.loaded().damage(); !damage.empty()) {
    RETURN_IF_ERROR(FallBack(environment_.storage, run_, damage));
    Regather();
    return OkStatus();
  }
  answers_[member.link] = report.fenced();
  if (phase_ == Phase::kLoading && answers_.size() == pservers_.size()) Start();
  return OkStatus();
}

Status Coordinator::OnFailure(const Member& member, const proto::Outcome& outcome) {
  const auto code = static_cast<StatusCode>(outcome.code());
  Status error = Error(code == StatusCode::kInvalidArgument ? code : StatusCode::kAborted,
                       "{} (from {})", outcome.message(), member.Name());
  if (!member.is_trainer()) return error;
  if (code == StatusCode::kOutOfRange) {
    // A step is not finite. Saves in flight may end; a new one, of weights that are about to
    // overflow, would only push a better one out.
    Stop({error}, /*save=*/false);
  } else {
    DropTrainer(member, error);
  }
  return OkStatus();
}

// One host's trouble is not the job's, unless no other trainer is left.
void Coordinator::DropTrainer(const Member& trainer, const Status& error) {
  if (roster_.Trainers().size() == 1) return Stop({error});
  LogWarning("going on without a trainer: {}", MessageOf(error));
  const rpc::LinkId link = trainer.link;
  Send(trainer, rpc::OutcomeOf({error}));
  environment_.transport.Close(link);
  roster_.Remove(link);
  links_lost_ = 0;
  if (!stopping_) Regather();
}

void Coordinator::OnSaveRequest(rpc::LinkId caller, const proto::SaveRequest& request) {
  Status refusal;
  if (!request.run_id().empty() && request.run_id() != run_.record.id()) {
    refusal = absl::NotFoundError("another job has its address now");
  } else if (!started_ && !inherited_) {
    refusal = absl::FailedPreconditionError("the job has not started to train");
  }
  if (refusal.ok()) return saver_.OnRequest(caller);
  environment_.transport.Send(caller, {rpc::OutcomeOf({refusal})});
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
    Send(member, rpc::OutcomeOf({refusal}));
    return environment_.transport.Close(member.link);
  }
  proto::Envelope welcome;
  welcome.mutable_welcome()->set_run_id(run_.record.id());
  Send(member, std::move(welcome));
  inherited_ |= served_before && !started_ && run_.record.generation() > 0;
  if (started_) LogInfo("{} has joined", member.Name());

  // A pserver too many is a spare, and changes nothing until another is lost.
  const bool takes_part = member.is_trainer() && !stopping_;
  roster_.Add(std::move(member));
  if (takes_part) Regather();
}

Status Coordinator::OnClosed(rpc::LinkId link, const Status& reason) {
  const Member* member = roster_.Find(link);
  files_.OnClosed(link);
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
  if (was_needed && ran_ && roster_.Trainers().empty()) saver_.SaveSoon();
  return OkStatus();
}

Status Coordinator::OnLinkLost(const Member& member, const std::string& reason) {
  if (++links_lost_ <= kMostLinksLost) {
    Regather();
    return OkStatus();
  }
  Status error = Error(StatusCode::kUnavailable, "{} cannot keep a link to {}{}", member.Name(),
                       reason, member.is_trainer() ? "; check that pserver's --advertise" : "");
  if (!member.is_trainer()) return error;
  DropTrainer(member, error);
  return OkStatus();
}

void Coordinator::Regather() {
  if (phase_ != Phase::kGathering) gathering_since_ = last_reminder_ = environment_.now();
  phase_ = Phase::kGathering;
}

StatusOr<bool> Coordinator::Work() {
  RETURN_IF_ERROR(saver_.status());
  for (const std::string& damage : std::exchange(run_.damage, {})) {
    LogWarning("falling back to an older checkpoint: {}", damage);
  }
  if (phase_ == Phase::kRunning && !stopping_ && saver_.due()) {
    // One Ready that asks for it makes every pserver save.
    Send(pservers_[0], &proto::Envelope::mutable_save, saver_.Order());
  }
  // Fencing cannot wait for the saver: trainers that go on may keep it busy for ever.
  if (phase_ == Phase::kGathering) RETURN_IF_ERROR(Gather());
  if (saver_.busy()) return false;
  if (phase_ == Phase::kFencing && answers_.size() == pservers_.size()) Load();
  if (phase_ == Phase::kRunning) RETURN_IF_ERROR(FinishIfDone());
  return false;
}

Status Coordinator::Gather() {
  const std::string missing = Missing();
  const absl::Time now = environment_.now();
  if (run_.finished) {
    // Members that are on their way should hear of it too, rather than wait in vain.
    if (missing.empty() || now - gathering_since_ >= kGrace) Dismiss({});
    return OkStatus();
  }
  if (stopping_ && (!missing.empty() || !(started_ || inherited_))) {
    // The members of a coordinator that has just died are about to come back, with their state.
    const bool interrupted = run_.record.generation() > 0 && !run_.record.has_finished_step();
    const bool may_rejoin = !started_ && interrupted && !missing.empty();
    if (saver_.busy() || (may_rejoin && now - gathering_since_ < kGrace)) return OkStatus();
    if ((started_ || inherited_) && saves_on_stop_) LogWarning("cannot save without {}", missing);
    Dismiss(*stopping_);
    return OkStatus();
  }
  const bool can_save = (ran_ || inherited_) && roster_.Pservers().size() >= options_.pservers;
  if (missing.empty() || (can_save && saver_.due())) return Fence();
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
  if (!stopping_ && !roster_.Trainers().empty()) SettleArithmetic();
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

void Coordinator::Load() {
  std::vector<proto::Fenced> states;
  states.reserve(pservers_.size());
  for (const Member& pserver : pservers_) states.push_back(answers_[pserver.link]);
  const std::optional<Agreement> agreement = Reconcile(states, Fingerprint(run_, placement_));
  // With no agreement they hold nothing that a checkpoint does not.
  if (stopping_ && !(agreement && saves_on_stop_)) return Dismiss(*stopping_);
  if (agreement) {
    std::ranges::sort(pservers_, {},
                      [&](const Member& each) { return answers_[each.link].index(); });
  }
  std::vector<proto::Load> loads =
      MakeLoads(run_, placement_, pservers_, agreement, environment_.host);
  step_ = loads[0].step();
  const std::string& source = loads[0].source();
  if (!agreement && (ran_ || inherited_)) {
    LogInfo("going back to step {}{}{}", step_, source.empty() ? "" : ", from ", source);
    saver_.SaveSoon();
  } else if (!source.empty()) {
    LogInfo("{} at step {}, from {}", run_.checkpoint ? "resuming" : "starting", step_, source);
  }
  const auto save = saver_.StartGeneration(step_, !stopping_ && !roster_.Trainers().empty());
  for (size_t index = 0; index < loads.size(); ++index) {
    if (save) *loads[index].mutable_save() = *save;
    Send(pservers_[index], &proto::Envelope::mutable_load, loads[index]);
  }
  answers_.clear();
  phase_ = Phase::kLoading;
}

void Coordinator::Start() {
  const std::vector<Member> trainers = stopping_ ? std::vector<Member>() : roster_.Trainers();
  // With no trainer yet, the wait for one goes on once this generation has its save on the way.
  phase_ = trainers.empty() && !stopping_ ? Phase::kGathering : Phase::kRunning;
  ran_ = true;
  const std::vector<proto::Assign> assigns =
      MakeAssigns(run_, placement_, pservers_, static_cast<int>(trainers.size()), step_,
                  evaluated_step_ != step_ && timetable_.EvaluatesAt(step_));
  for (size_t index = 0; index < assigns.size(); ++index) {
    Send(trainers[index], &proto::Envelope::mutable_assign, assigns[index]);
  }
  if (const size_t parts = run_.record.arithmetic().micro_batches(); parts < trainers.size()) {
    LogInfo("{} standing by: train.micro_batches is {}", Count(trainers.size() - parts, "trainer"),
            parts);
  }
}

Status Coordinator::OnEvaluation(const proto::Evaluation& evaluation) {
  std::map<int, proto::Evaluation>& parts = evaluations_[evaluation.step()];
  telemetry::Merge(evaluation.sums(), *parts[evaluation.part()].mutable_sums());
  parts[evaluation.part()].set_partial(evaluation.partial());
  if (parts.size() < run_.record.arithmetic().micro_batches() ||
      std::ranges::any_of(parts, [](const auto& part) { return part.second.partial(); })) {
    return OkStatus();
  }
  proto::MetricSums total;
  for (const auto& [index, part] : parts) telemetry::Merge(part.sums(), total);
  evaluations_.erase(evaluation.step());
  evaluated_step_ = evaluation.step();
  const telemetry::Metrics metrics = telemetry::Summarize(run_.job, total);
  RETURN_IF_ERROR(recorder_.AddEvaluation(evaluated_step_, metrics));
  return saver_.OnEvaluated(evaluated_step_, metrics);
}

Status Coordinator::FinishIfDone() {
  const bool finished = timetable_.EndsAt(evaluated_step_) && saver_.HasSaved(evaluated_step_);
  if (!finished && !(stopping_ && saver_.HasSaved(step_))) return OkStatus();
  const int64_t step = run_.checkpoint->step;
  RETURN_IF_ERROR(recorder_.WriteSummary(
      {.step = step,
       .examples = timetable_.batching().ExamplesBefore(step),
       .restarts = run_.record.restarts(),
       .finished = finished,
       .best_step =
           run_.record.has_best() ? std::optional(run_.record.best().step()) : std::nullopt}));
  if (finished) {
    run_.record.set_finished_step(step);
    RETURN_IF_ERROR(WriteRecord(environment_.storage, run_));
  } else {
    LogInfo("stopped at step {}; the same command resumes", step);
  }
  saver_.AnswerCallers();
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
  for (const Member& member : roster_.members()) Send(member, rpc::OutcomeOf(ending));
  saver_.AnswerCallers(Error(StatusCode::kAborted, "the job ended first{}{}",
                             ending.status.ok() ? "" : ": ", MessageOf(ending.status)));
  End(ending);
}

}  // namespace oarlock::coordinator
