#include "pserver/server.h"

#include "base/log.h"
#include "checkpoint/reader.h"
#include "pserver/placement.h"

namespace oarlock::pserver {

struct Server::Snapshot {
  std::shared_ptr<const Shard::Snapshot> dense;
  Tables::Snapshots tables;

  StatusOr<proto::Saved> Write(Storage& storage, const std::string& folder, int64_t step,
                               int64_t generation) const {
    // Tables first: until a bucket is written, each step copies the rows that it changes.
    proto::Saved saved;
    for (const auto& table : tables) {
      RETURN_IF_ERROR(table->Write(storage, folder, step, generation, saved));
    }
    ASSIGN_OR_RETURN(const proto::Saved rest, dense->Write(storage, folder, step, generation));
    saved.MergeFrom(rest);
    return saved;
  }
};

proto::Fenced Server::Fence(int64_t generation) {
  generation_ = generation;
  serving_ = save_requested_ = false;
  ticket_ = 0;
  commit_.reset();
  early_lookups_.clear();
  proto::Fenced fenced;
  if (!shard_) return fenced;
  fenced.set_fingerprint(load_.fingerprint());
  fenced.set_index(load_.index());
  fenced.set_step(step_);
  fenced.set_holds_every_part(holds_every_part());
  if (last_commit_) *fenced.mutable_last_commit() = *last_commit_;
  return fenced;
}

Status Server::Load(const proto::Load& load, Storage& source, std::shared_ptr<Storage> output) {
  if (is_busy()) return absl::InternalError("a load came before the fence was answered");
  if (!load.has_catch_up()) {
    RETURN_IF_ERROR(LoadAfresh(load, source));
  } else if (shard_ && step_ + 1 == load.step() && holds_every_part()) {
    RETURN_IF_ERROR(Apply(load.catch_up()));
  } else if (!shard_ || step_ != load.step()) {
    return Error(StatusCode::kInternal, "cannot go on from step {}", load.step());
  }
  load_ = load;
  load_.clear_placement();
  output_ = std::move(output);
  parts_.emplace(*placement_, load.index(), load.micro_batches(), *pool_);
  tables_->StartGeneration(load.micro_batches());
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
  tables_.reset();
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
  tables_.emplace(*placement_, load.index(), load.seed(), environment_.transport, *pool_);
  if (source != nullptr) RETURN_IF_ERROR(tables_->Restore(*source, load));
  shard_.emplace(std::move(shard));
  if (load.saves_midway()) MakeSpare();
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
  } else if (header.has_push_rows()) {
    status = OnPushRows(message);
  } else if (header.has_lookup()) {
    status = OnLookup(trainer, message);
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
  SendReadyIfWhole();
  return OkStatus();
}

Status Server::OnPushRows(const rpc::Message& message) {
  const int64_t step = message.header.push_rows().step();
  if (step > step_) return BadInput("a push of rows is ahead of step {}", step_);
  if (step < step_) return OkStatus();
  RETURN_IF_ERROR(tables_->Add(message));
  SendReadyIfWhole();
  return OkStatus();
}

void Server::SendReadyIfWhole() {
  if (!holds_every_part()) return;
  // Every trainer must reach the same commit, so a Ready never changes once given.
  if (!ready_) {
    ready_ = parts_->MakeReady(load_.clipping());
    tables_->AddTo(*ready_, load_.clipping());
    ready_->set_step(step_);
    ready_->set_save_requested(save_requested_);
  }
  for (const rpc::LinkId link : std::exchange(awaiting_ready_, {})) SendReady(link, *ready_);
}

Status Server::OnLookup(rpc::LinkId trainer, const rpc::Message& message) {
  const int64_t step = message.header.lookup().step();
  if (step == step_ + 1 && awaiting_values_.contains(trainer)) {
    early_lookups_.emplace_back(trainer, message);
    return OkStatus();
  }
  if (step != step_) return BadInput("a lookup is out of turn at step {}", step_);
  rpc::Message answer;
  ASSIGN_OR_RETURN(answer.payloads, tables_->Lookup(trainer, message));
  answer.header.set_generation(generation_);
  answer.header.mutable_rows()->set_step(step_);
  environment_.transport.Send(trainer, std::move(answer));
  return OkStatus();
}

Status Server::OnCommit(rpc::LinkId trainer, const proto::Commit& commit) {
  if (commit.step() < step_) {
    if (commit.step() + 1 == step_) SendValues(trainer);
    return OkStatus();
  }
  if (!ready_ || commit.step() != step_ || commit.examples() != ready_->examples() ||
      commit.examples() <= 0 || ready_->has_non_finite_piece() || ready_->has_non_finite_table() ||
      !(commit.clip_scale() >= 0 && commit.clip_scale() <= 1)) {  // NOLINT: it may be NaN.
    return BadInput("a commit does not follow from the Ready of step {}", step_);
  }
  if (!commit_) commit_ = commit;
  awaiting_values_.insert(trainer);
  return Proceed();
}

Status Server::Proceed() {
  // With one spare buffer, a snapshot has to wait for the one before it, and for the spare itself.
  if (!commit_ || (commit_->snapshot() && is_busy()) || (saving_ != nullptr && making_spare_)) {
    return OkStatus();
  }
  const proto::Commit commit = *std::exchange(commit_, std::nullopt);
  RETURN_IF_ERROR(Apply(commit));
  for (const rpc::LinkId link : std::exchange(awaiting_values_, {})) SendValues(link);
  if (commit.snapshot() && !skips_snapshots_) StartSave();
  for (const auto& [link, lookup] : std::exchange(early_lookups_, {})) {
    RETURN_IF_ERROR(OnMessage(link, lookup));
  }
  return OkStatus();
}

Status Server::Apply(const proto::Commit& commit) {
  const double scale = commit.clip_scale() / static_cast<double>(commit.examples());
  RETURN_IF_ERROR(shard_->Apply(*parts_, step_, load_.total_steps(), scale));
  RETURN_IF_ERROR(tables_->Apply(step_, load_.total_steps(), scale));
  parts_->Clear();
  last_ready_ = std::exchange(ready_, std::nullopt);
  last_commit_ = commit;
  ++step_;
  return OkStatus();
}

void Server::StartSave() {
  save_requested_ = false;
  saving_ = std::make_shared<const Snapshot>(shard_->Cut(), tables_->Cut());
  // The writer may outlive this server, which it therefore reaches only through the transport.
  environment_.background([this, snapshot = saving_, storage = output_, ticket = ticket_,
                           &transport = environment_.transport, folder = load_.output_folder(),
                           step = step_, generation = generation_]() mutable {
    StatusOr<proto::Saved> saved = snapshot->Write(*storage, folder, step, generation);
    if (saved.ok()) saved->set_ticket(ticket);
    snapshot.reset();
    transport.Post([this, saved = std::move(saved)] {
      saving_.reset();
      OnDone(saved);
    });
  });
}

void Server::MakeSpare() {
  making_spare_ = true;
  environment_.background([this, make = shard_->SpareMaker(), &transport = environment_.transport] {
    transport.Post([this, spare = make()] {
      making_spare_ = false;
      if (!spare.ok()) return OnDone(spare.status());
      shard_->Adopt(*spare);
      OnDone(std::optional<proto::Saved>());
    });
  });
}

void Server::OnDone(StatusOr<std::optional<proto::Saved>> result) {
  on_done_(std::move(result));
  if (const Status status = Proceed(); !status.ok()) on_done_(status);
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
