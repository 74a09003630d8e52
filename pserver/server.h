#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "base/threads.h"
#include "proto/services.pb.h"
#include "pserver/parts.h"
#include "pserver/shard.h"
#include "pserver/tables.h"
#include "rpc/role.h"

namespace oarlock::pserver {

// A pserver's end of the step protocol: lookup, push, ready, commit and pull. It serves nothing
// until it has been loaded, and nothing between a fence and the next load.
class Server {
 public:
  // Told whenever background work ends: of its error, or else of the save, if it was one.
  using Listener = std::function<void(StatusOr<std::optional<proto::Saved>>)>;

  // `environment` outlives the server.
  Server(const rpc::Environment& environment, Listener on_done)
      : environment_(environment), on_done_(std::move(on_done)) {}

  // The next load must wait until it is not busy.
  proto::Fenced Fence(int64_t generation);
  // `source` has the files that the load names, and `output` takes the saves.
  Status Load(const proto::Load& load, Storage& source, std::shared_ptr<Storage> output);
  void RequestSave(const proto::Save& save);
  // While nobody could publish them, snapshots would only fill the disk.
  void SkipSnapshots(bool skip) { skips_snapshots_ = skip; }
  bool is_busy() const { return saving_ != nullptr || making_spare_; }

  // A trainer that breaks the protocol loses its link. An error is this pserver's own failure.
  Status OnMessage(rpc::LinkId trainer, const rpc::Message& message);

 private:
  Status LoadAfresh(const proto::Load& load, Storage& storage);
  Status OnPush(rpc::LinkId trainer, const rpc::Message& message);
  Status OnPushRows(const rpc::Message& message);
  Status OnLookup(rpc::LinkId trainer, const rpc::Message& message);
  bool holds_every_part() const { return parts_->complete() && tables_->complete(); }
  void SendReadyIfWhole();
  Status OnCommit(rpc::LinkId trainer, const proto::Commit& commit);
  // Applies the commit, unless it has to wait for background work.
  Status Proceed();
  Status Apply(const proto::Commit& commit);
  void StartSave();
  void MakeSpare();
  void OnDone(StatusOr<std::optional<proto::Saved>> result);
  void SendReady(rpc::LinkId trainer, const proto::Ready& ready);
  void SendValues(rpc::LinkId trainer, bool constants_too = false);

  const rpc::Environment& environment_;
  const Listener on_done_;
  int64_t generation_ = 0;
  bool serving_ = false;

  // The last load. The shard, the parts and the tables exist once one has succeeded.
  proto::Load load_;
  std::shared_ptr<Storage> output_;
  std::shared_ptr<const proto::Placement> placement_;
  std::unique_ptr<ThreadPool> pool_;
  std::optional<Shard> shard_;
  std::optional<Parts> parts_;
  std::optional<Tables> tables_;
  int64_t step_ = 0;
  std::optional<proto::Commit> last_commit_;
  std::optional<proto::Ready> last_ready_;

  // The step in progress.
  std::set<rpc::LinkId> awaiting_ready_;
  std::optional<proto::Ready> ready_;
  std::optional<proto::Commit> commit_;
  std::set<rpc::LinkId> awaiting_values_;
  // For the next step, behind a commit that waits.
  std::vector<std::pair<rpc::LinkId, rpc::Message>> early_lookups_;

  bool save_requested_ = false;
  int64_t ticket_ = 0;
  bool making_spare_ = false;
  bool skips_snapshots_ = false;
  // The save being written. Only this thread lets go of it, so its memory is never reused early.
  struct Snapshot;
  std::shared_ptr<const Snapshot> saving_;
};

}  // namespace oarlock::pserver
