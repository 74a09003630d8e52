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
#include "rpc/role.h"

namespace oarlock::pserver {

// A pserver's end of the step protocol: push, ready, commit and pull. It serves nothing until it
// has been loaded, and nothing between a fence and the next load.
class Server {
 public:
  // Told of each save when it ends.
  using SaveListener = std::function<void(StatusOr<proto::Saved>)>;

  // `environment` outlives the server.
  Server(const rpc::Environment& environment, SaveListener on_saved)
      : environment_(environment), on_saved_(std::move(on_saved)) {}

  // The next load must wait until it is not saving.
  proto::Fenced Fence(int64_t generation);
  // `source` has the files that the load names, and `output` takes the saves.
  Status Load(const proto::Load& load, Storage& source, std::shared_ptr<Storage> output);
  void RequestSave(const proto::Save& save);
  bool is_saving() const { return saving_ != nullptr; }

  // A trainer that breaks the protocol loses its link. An error is this pserver's own failure.
  Status OnMessage(rpc::LinkId trainer, const rpc::Message& message);

 private:
  Status LoadAfresh(const proto::Load& load, Storage& storage);
  Status OnPush(rpc::LinkId trainer, const rpc::Message& message);
  Status OnCommit(rpc::LinkId trainer, const proto::Commit& commit);
  // Applies the commit, unless it has to wait for the end of a save.
  Status Proceed();
  Status Apply(const proto::Commit& commit);
  void StartSave();
  void SendReady(rpc::LinkId trainer, const proto::Ready& ready);
  void SendValues(rpc::LinkId trainer, bool constants_too = false);

  const rpc::Environment& environment_;
  const SaveListener on_saved_;
  int64_t generation_ = 0;
  bool serving_ = false;

  // The last load. The shard and the parts exist once one has succeeded.
  proto::Load load_;
  std::shared_ptr<Storage> output_;
  std::shared_ptr<const proto::Placement> placement_;
  std::unique_ptr<ThreadPool> pool_;
  std::optional<Shard> shard_;
  std::optional<Parts> parts_;
  int64_t step_ = 0;
  std::optional<proto::Commit> last_commit_;
  std::optional<proto::Ready> last_ready_;

  // The step in progress.
  std::set<rpc::LinkId> awaiting_ready_;
  std::optional<proto::Ready> ready_;
  std::optional<proto::Commit> commit_;
  std::set<rpc::LinkId> awaiting_values_;

  bool save_requested_ = false;
  int64_t ticket_ = 0;
  // The save being written. Only this thread lets go of it, so its memory is never reused early.
  std::shared_ptr<const Shard::Snapshot> saving_;
};

}  // namespace oarlock::pserver
