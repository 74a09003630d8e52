#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "base/threads.h"
#include "checkpoint/reader.h"
#include "kernels/optimizer.h"
#include "proto/services.pb.h"
#include "pserver/parts.h"
#include "rpc/transport.h"

namespace oarlock::pserver {

// The dense state that one pserver holds: the values and slots of its pieces.
class Shard {
 public:
  // Values are kept in the transport's memory, so that trainers on this host read them in place.
  // `transport` and `pool` outlive the shard.
  static StatusOr<Shard> Create(std::shared_ptr<const proto::Placement> placement, int pserver,
                                rpc::Transport& transport, ThreadPool& pool);

  // Indices into the placement.
  const std::vector<int>& pieces() const { return layout_->pieces; }
  // Of pieces()[index]. They stay as they are until the next Apply.
  rpc::Payload Values(size_t index) const;

  // Each variable comes from `source` as its origin says, and otherwise starts afresh. With no
  // source, all do.
  using Origins = google::protobuf::RepeatedPtrField<proto::Origin>;
  Status Fill(uint64_t seed, const checkpoint::Reader* source, const Origins& origins);

  // The memory that the step after a Cut will write. Without one, that step has to wait for the
  // kernel to find it. The maker may run on any thread, and may outlive the shard.
  struct Buffer;
  using Spare = std::shared_ptr<const Buffer>;
  std::function<StatusOr<Spare>()> SpareMaker() const;
  void Adopt(Spare spare) { spare_ = std::move(spare); }

  // One fused pass: sums the parts and updates every piece.
  Status Apply(const Parts& parts, int64_t step, int64_t total_steps, double gradient_scale);

  // The state as it is now, which later steps leave alone until the snapshot is destroyed. It may
  // be written on any thread, and may outlive the shard. One at a time.
  class Snapshot;
  std::shared_ptr<const Snapshot> Cut();

 private:
  struct Layout {
    std::shared_ptr<const proto::Placement> placement;
    std::vector<int> pieces;
    // In floats, for each piece, and last the total.
    std::vector<int64_t> value_offsets = {0};
    std::vector<int64_t> slot_offsets = {0};
  };

  // Elements [begin, end) of pieces()[index]: the unit of work for a thread.
  struct Span {
    size_t index;
    int64_t begin;
    int64_t end;
  };

  Shard(rpc::Transport& transport, ThreadPool& pool) : transport_(transport), pool_(pool) {}
  static StatusOr<std::shared_ptr<const Buffer>> Allocate(rpc::Transport& transport,
                                                          const Layout& layout);

  rpc::Transport& transport_;
  ThreadPool& pool_;
  std::shared_ptr<const Layout> layout_;
  std::vector<Span> spans_;
  std::shared_ptr<const Buffer> current_;
  std::shared_ptr<const Buffer> spare_;
  std::weak_ptr<const Snapshot> snapshot_;
};

struct Shard::Buffer {
  Memory values;
  Memory slots;

  // From element `offset` of layout.pieces[index].
  kernels::State StateOf(const Layout& layout, size_t index, int64_t offset = 0) const;
};

class Shard::Snapshot {
 public:
  Snapshot(std::shared_ptr<const Layout> layout, std::shared_ptr<const Buffer> buffer)
      : layout_(std::move(layout)), buffer_(std::move(buffer)) {}

  StatusOr<proto::Saved> Write(Storage& storage, const std::string& output_folder, int64_t step,
                               int64_t generation) const;

 private:
  friend class Shard;

  std::shared_ptr<const Layout> layout_;
  std::shared_ptr<const Buffer> buffer_;
};

}  // namespace oarlock::pserver
