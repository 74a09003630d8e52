#include "pserver/server.h"

#include "base/log.h"
#include "checkpoint/reader.h"
#include "pserver/placement.h"

namespace oarlock::pserver {

proto::Fenced Server::Fence(int64_t generation) {
  generation_ = generation;
  serving_ = save_requested_ = false;
  ticket_ = 0;
  commit_.reset();
  proto::Fenced fenced;
  if (!shard_) return fenced;
  fenced.set_fingerprint(load_.fingerprint());
  fenced.set_index(load_.index());
  fenced.set_step(step_);
  fenced.set_holds_every_part(parts_->complete());
  if (last_commit_) *fenced.mutable_last_commit() = *last_commit_;
  return fenced;
}

Status Server::Load(const proto::Load& load, Storage& source, std::shared_ptr<Storage> output) {
  if (is_saving()) return absl::InternalError("a load came during a save");
  if (!load.has_catch_up()) {
    RETURN_IF_ERROR(LoadAfresh(load, source));
  } else if (shard_ && step_ + 1 == load.step() && parts_->complete()) {
    RETURN_IF_ERROR(Apply(load.catch_up()));
  } else if (!shard_ || step_ != load.step()) {
    return Error(StatusCode::kInternal, "cannot go on from step {}", load.step());
  }
  load_ = load;
  load_.clear_placement();
  output_ = std::move(output);
  parts_.emplace(*placement_, load.index(), load.micro_batches(), *pool_);
  ready_.reset();
  last_ready_.reset();
  awaiting_ready_.clear();
  awaiting_values_.clear();
  serving_ = true;
  if (load.has_save()) {
    ticket_ = load.save().ticket();
    StartSave();
  }
  return OkStatus();
}

Status Server::LoadAfresh(const proto::Load& load, Storage& storage) {
  parts_.reset();
  shard_.reset();
  last_commit_.reset();
  placement_ = std::make_shared<proto::Placement>(load.placement());
  pool_ = std::make_unique<ThreadPool>(load.threads());
  ASSIGN_OR_RETURN(Shard shard,
                   Shard::Create(placement_, load.index(), environment_.transport, *pool_));
  std::unique_ptr<checkpoint::Reader> source;
  if (!load.source().empty()) {
    ASSIGN_OR_RETURN(source, checkpoint::Open(storage, load.source()));
  }
  RETURN_IF_ERROR(shard.Fill(load.seed(), source.get(), load.origins()));
  if (load.saves_midway()) RETURN_IF_ERROR(shard.PrepareSpare());
  shard_.emplace(std::move(shard));
  step_ = load.step();
  return OkStatus();
}

void Server::RequestSave(const proto::Save& save) {
  ticket_ = save.ticket();
  save_requested_ = true;
}

Status Server::OnMessage(rpc::LinkId trainer, const rpc::Message& message) {
  const proto::Envelope& header = message.header;
  if (!serving_ || header.generation() != generation_) return OkStatus();
  Status status;
  if (header.has_push()) {
    status = OnPush(trainer, message);
  } else if (header.has_commit()) {
    status = OnCommit(trainer, header.commit());
  } else if (header.has_pull() && header.pull().step() == step_) {
    SendValues(trainer, /*constants_too=*/true);
  } else {
    status = BadInput("a message is out of turn at step {}", step_);
  }
  if (!absl::IsInvalidArgument(status)) return status;
  LogWarning("closing a trainer's link: {}", MessageOf(status));
  environment_.transport.Close(trainer);
  return OkStatus();
}

Status Server::OnPush(rpc::LinkId trainer, const rpc::Message& message) {
  const proto::Push& push = message.header.push();
  if (push.step() > step_) return BadInput("a push is ahead of step {}", step_);
  if (push.step() < step_) {
    if (push.last() && last_ready_ && last_ready_->step() == push.step()) {
      SendReady(trainer, *last_ready_);
    }
    return OkStatus();
  }
  RETURN_IF_ERROR(parts_->Add(push, message.payloads));
  if (push.last()) awaiting_ready_.insert(trainer);
  if (!parts_->complete()) return OkStatus();
  // Every trainer must reach the same commit, so a Ready never changes once given.
  if (!ready_) {
    ready_ = parts_->MakeReady(load_.clipping());
    ready_->set_step(step_);
    ready_->set_save_requested(save_requested_);
  }
  for (const rpc::LinkId link : std::exchange(awaiting_ready_, {})) SendReady(link, *ready_);
  return OkStatus();
}

Status Server::OnCommit(rpc::LinkId trainer, const proto::Commit& commit) {
  if (commit.step() < step_) {
    if (commit.step() + 1 == step_) SendValues(trainer);
    return OkStatus();
  }
  if (!ready_ || commit.step() != step_ || commit.examples() != ready_->examples() ||
      commit.examples() <= 0 || ready_->has_non_finite_piece() ||
      !(commit.clip_scale() >= 0 && commit.clip_scale() <= 1)) {  // NOLINT: it may be NaN.
    return BadInput("a commit does not follow from the Ready of step {}", step_);
  }
  if (!commit_) commit_ = commit;
  awaiting_values_.insert(trainer);
  return Proceed();
}

Status Server::Proceed() {
  // With one spare buffer, a snapshot has to wait for the one before it.
  if (!commit_ || (commit_->snapshot() && is_saving())) return OkStatus();
  const proto::Commit commit = *std::exchange(commit_, std::nullopt);
  RETURN_IF_ERROR(Apply(commit));
  for (const rpc::LinkId link : std::exchange(awaiting_values_, {})) SendValues(link);
  if (commit.snapshot()) StartSave();
  return OkStatus();
}

Status Server::Apply(const proto::Commit& commit) {
  RETURN_IF_ERROR(shard_->Apply(*parts_, commit, load_.total_steps()));
  parts_->Clear();
  last_ready_ = std::exchange(ready_, std::nullopt);
  last_commit_ = commit;
  ++step_;
  return OkStatus();
}

void Server::StartSave() {
  save_requested_ = false;
  saving_ = shard_->Cut();
  // The writer may outlive this server, which it therefore reaches only through the transport.
  environment_.background([this, snapshot = saving_, storage = output_, ticket = ticket_,
                           &transport = environment_.transport, folder = load_.output_folder(),
                           step = step_, generation = generation_]() mutable {
    StatusOr<proto::Saved> saved = snapshot->Write(*storage, folder, step, generation);
    if (saved.ok()) saved->set_ticket(ticket);
    snapshot.reset();
    transport.Post([this, saved = std::move(saved)] {
      saving_.reset();
      on_saved_(saved);
      if (const Status status = Proceed(); !status.ok()) on_saved_(status);
    });
  });
}

void Server::SendReady(rpc::LinkId trainer, const proto::Ready& ready) {
  rpc::Message message;
  message.header.set_generation(generation_);
  *message.header.mutable_ready() = ready;
  environment_.transport.Send(trainer, std::move(message));
}

// In the order of the forward pass, and always at least one message: it shows the step is applied.
void Server::SendValues(rpc::LinkId trainer, bool constants_too) {
  const std::vector<int>& pieces = shard_->pieces();
  size_t index = 0;
  do {
    rpc::Message message;
    message.header.set_generation(generation_);
    proto::Values& values = *message.header.mutable_values();
    values.set_step(step_);
    for (size_t bytes = 0; index < pieces.size() && bytes < kMessageBytes; ++index) {
      if (!constants_too && IsConstant(VariableOf(*placement_, pieces[index]))) continue;
      values.add_pieces(pieces[index]);
      bytes += message.payloads.emplace_back(shard_->Values(index)).size();
    }
    environment_.transport.Send(trainer, std::move(message));
  } while (index < pieces.size());
}

}  // namespace oarlock::pserver
