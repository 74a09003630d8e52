#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/roster.h"
#include "coordinator/run.h"
#include "coordinator/saver.h"
#include "rpc/remote_storage.h"
#include "rpc/role.h"
#include "telemetry/recorder.h"

namespace oarlock::coordinator {

struct Options {
  // The job starts when so many have joined. After that it goes on with any trainer that it has.
  int trainers = 1;
  int pservers = 1;
  // Standard error is a terminal.
  bool terminal = false;
  proto::RunRecord::Contact contact;
};

// The coordinator process. It is not on the path of a step: it starts a generation at each change
// of membership, brings the pservers to one step, hands out parts, and then only listens.
class Coordinator final : public rpc::Role {
 public:
  // The environment's transport is listening.
  Coordinator(rpc::Environment environment, Run run, const Options& options);

  // Saves, and then ends the job.
  void Signal(int number) override;

 private:
  enum class Phase { kGathering, kFencing, kLoading, kRunning };

  Status OnMessage(rpc::LinkId link, rpc::Message message) override;
  Status OnClosed(rpc::LinkId link, const Status& reason) override;
  StatusOr<bool> Work() override;
  void Fail(const Status& error) override;

  Status OnReport(const Member& member, const proto::Envelope& report);
  Status OnFailure(const Member& member, const proto::Outcome& outcome);
  void OnSaveRequest(rpc::LinkId caller, const proto::SaveRequest& request);

  // Membership.
  void OnJoin(Member member);
  Status OnLinkLost(const Member& member, const std::string& reason);
  void DropTrainer(const Member& trainer, const Status& error);
  void Stop(rpc::Ending ending, bool save = true);
  void Regather();
  Status Gather();
  std::string Missing() const;

  // A generation, in order.
  Status Fence();
  void SettleArithmetic();
  void Load();
  void Start();
  Status OnEvaluation(const proto::Evaluation& evaluation);
  Status FinishIfDone();

  void Send(const Member& member, proto::Envelope order);
  template <typename Body>
  void Send(const Member& member, Body* (proto::Envelope::*field)(), const Body& body) {
    proto::Envelope order;
    *(order.*field)() = body;
    Send(member, std::move(order));
  }
  void Dismiss(const rpc::Ending& ending);

  Run run_;
  const Options options_;
  const data::Timetable timetable_;
  const proto::Placement placement_;
  Roster roster_;
  Saver saver_;
  rpc::FileService files_;
  telemetry::Recorder recorder_;

  Phase phase_ = Phase::kGathering;
  // Whether this process has started a generation, whether one has run, and whether its
  // members had served a coordinator before it.
  bool started_ = false;
  bool ran_ = false;
  bool inherited_ = false;
  absl::Time gathering_since_;
  absl::Time last_reminder_;
  int links_lost_ = 0;
  // How the job is to end, unfinished, once its saves have.
  std::optional<rpc::Ending> stopping_;
  bool saves_on_stop_ = true;
  bool bits_comparable_ = true;

  // The generation's pservers, by index once they are loaded, and their answers in this phase.
  std::vector<Member> pservers_;
  std::map<rpc::LinkId, proto::Fenced> answers_;
  // The last step known to be complete.
  int64_t step_ = 0;
  // By step, then by part.
  std::map<int64_t, std::map<int, proto::Evaluation>> evaluations_;
  int64_t evaluated_step_ = -1;
};

}  // namespace oarlock::coordinator
