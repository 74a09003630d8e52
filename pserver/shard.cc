#include "pserver/shard.h"

#include <algorithm>

#include "base/random.h"
#include "checkpoint/warm_start.h"
#include "checkpoint/writer.h"
#include "kernels/reduction.h"
#include "pserver/placement.h"

namespace oarlock::pserver {
namespace {

void FillInitial(const proto::Variable& variable, uint64_t seed, int64_t position,
                 std::span<float> values) {
  const uint64_t key = StreamKey(seed, "init/" + variable.name());
  const auto value = static_cast<float>(variable.initializer().value());
  switch (variable.initializer().type()) {
    case proto::Initializer::UNIFORM:
      return FillUniform(key, position, std::ssize(values), value, values.data());
    case proto::Initializer::NORMAL:
      return FillNormal(key, position, std::ssize(values), value, values.data());
    case proto::Initializer::LISTED:
      OARLOCK_CHECK(position + std::ssize(values) <= variable.initializer().values_size());
      std::copy_n(variable.initializer().values().begin() + position, values.size(),
                  values.begin());
      return;
    default:
      std::ranges::fill(values, value);
  }
}

// Tensor 0 is the values, and the slots follow.
Status FillTensor(const proto::Variable& variable, int tensor, uint64_t seed,
                  const checkpoint::Reader* source, const proto::Origin& origin, int64_t position,
                  std::span<float> floats) {
  if (tensor == 0 ? !origin.tensor().empty() : origin.slots()) {
    const std::string name = tensor == 0 ? origin.tensor()
                                         : checkpoint::SlotTensorName(
                                               origin.tensor(), variable.slots(tensor - 1).name());
    return origin.transposed() ? checkpoint::ReadTransposed(*source, name, position, floats)
                               : source->Read(name, position, floats);
  }
  if (tensor == 0) {
    FillInitial(variable, seed, position, floats);
  } else {
    std::ranges::fill(floats, variable.slots(tensor - 1).initial_value());
  }
  return OkStatus();
}

}  // namespace

kernels::State Shard::Buffer::StateOf(const Layout& layout, size_t index, int64_t offset) const {
  const int piece = layout.pieces[index];
  const int64_t stride = Padded(SizeOf(layout.placement->pieces(piece)));
  kernels::State state = {Floats(values) + layout.value_offsets[index] + offset};
  for (int slot = 0; slot < VariableOf(*layout.placement, piece).slots_size(); ++slot) {
    state.at(1 + slot) = Floats(slots) + layout.slot_offsets[index] + slot * stride + offset;
  }
  return state;
}

StatusOr<Shard> Shard::Create(std::shared_ptr<const proto::Placement> placement, int pserver,
                              rpc::Transport& transport, ThreadPool& pool) {
  Shard shard(transport, pool);
  Layout layout;
  for (int piece = 0; piece < placement->pieces_size(); ++piece) {
    if (placement->pieces(piece).pserver() != pserver) continue;
    const proto::Variable& variable = VariableOf(*placement, piece);
    const int64_t size = SizeOf(placement->pieces(piece));
    const int64_t step = variable.has_tracking() ? size : kChunkElements;
    for (int64_t begin = 0; begin < size; begin += step) {
      shard.spans_.push_back({layout.pieces.size(), begin, std::min(begin + step, size)});
    }
    layout.pieces.push_back(piece);
    layout.value_offsets.push_back(layout.value_offsets.back() + Padded(size));
    layout.slot_offsets.push_back(layout.slot_offsets.back() +
                                  variable.slots_size() * Padded(size));
  }
  layout.placement = std::move(placement);
  shard.layout_ = std::make_shared<Layout>(std::move(layout));
  ASSIGN_OR_RETURN(shard.current_, Allocate(transport, *shard.layout_));
  return shard;
}

StatusOr<std::shared_ptr<const Shard::Buffer>> Shard::Allocate(rpc::Transport& transport,
                                                               const Layout& layout) {
  Buffer buffer;
  ASSIGN_OR_RETURN(buffer.values, transport.Allocate(layout.value_offsets.back() * sizeof(float)));
  ASSIGN_OR_RETURN(buffer.slots, AllocateHost(layout.slot_offsets.back() * sizeof(float)));
  return std::make_shared<const Buffer>(std::move(buffer));
}

rpc::Payload Shard::Values(size_t index) const {
  const std::span<const float> values(current_->StateOf(*layout_, index)[0],
                                      SizeOf(layout_->placement->pieces(pieces()[index])));
  return {{std::as_bytes(values)}, current_->values};
}

Status Shard::Fill(uint64_t seed, const checkpoint::Reader* source, const Origins& origins) {
  std::vector<Status> results(spans_.size());
  pool_.ParallelFor(std::ssize(spans_), [&](int64_t task) {
    auto [index, begin, end] = spans_[task];
    const proto::Piece& piece = layout_->placement->pieces(pieces()[index]);
    const proto::Variable& variable = layout_->placement->variables(piece.variable());
    const proto::Origin& origin =
        source == nullptr ? proto::Origin::default_instance() : origins.at(piece.variable());
    if (origin.transposed()) {  // Any part of it takes a pass over the whole tensor, so make one.
      if (begin > 0) return;
      end = SizeOf(piece);
    }
    const kernels::State state = current_->StateOf(*layout_, index, begin);
    for (int tensor = 0; tensor <= variable.slots_size() && results[task].ok(); ++tensor) {
      results[task] = FillTensor(variable, tensor, seed, source, origin, piece.begin() + begin,
                                 std::span(state[tensor], end - begin));
    }
  });
  for (const Status& result : results) RETURN_IF_ERROR(result);
  return OkStatus();
}

std::function<StatusOr<Shard::Spare>()> Shard::SpareMaker() const {
  return [&transport = transport_, layout = layout_]() -> StatusOr<Spare> {
    ASSIGN_OR_RETURN(Spare spare, Allocate(transport, *layout));
    Populate(spare->values, layout->value_offsets.back() * sizeof(float));
    Populate(spare->slots, layout->slot_offsets.back() * sizeof(float));
    return spare;
  };
}

Status Shard::Apply(const Parts& parts, int64_t step, int64_t total_steps, double gradient_scale) {
  const std::shared_ptr<const Buffer> source = current_;
  if (const auto snapshot = snapshot_.lock(); snapshot != nullptr && snapshot->buffer_ == source) {
    if (spare_ == nullptr) {
      ASSIGN_OR_RETURN(spare_, Allocate(transport_, *layout_));
    }
    std::swap(current_, spare_);
  }
  const Layout& layout = *layout_;
  pool_.ParallelFor(std::ssize(spans_), [&](int64_t task) {
    const Span span = spans_[task];
    const int piece = pieces()[span.index];
    const proto::Variable& variable = VariableOf(*layout.placement, piece);
    const auto before = [&](int64_t offset) { return source->StateOf(layout, span.index, offset); };
    const auto after = [&](int64_t offset) {
      return current_->StateOf(layout, span.index, offset);
    };
    if (variable.has_optimizer()) {
      const kernels::Update update = kernels::MakeUpdate(variable.optimizer(), step, total_steps,
                                                         gradient_scale, variable.slot_age());
      parts.ForEachBlock(
          piece, span.begin, span.end, [&](int64_t offset, const float* gradient, int64_t count) {
            kernels::ApplyUpdate(update, gradient, before(offset), after(offset), count);
          });
    } else if (variable.has_tracking()) {
      parts.ForEachBlock(piece, 0, 3 * span.end, [&](int64_t, const float* moments, int64_t) {
        kernels::TrackMoments(variable.tracking(), moments, span.end, before(0)[0], after(0)[0]);
      });
    } else if (source != current_) {
      std::copy_n(before(span.begin)[0], span.end - span.begin, after(span.begin)[0]);
    }
  });
  return OkStatus();
}

std::shared_ptr<const Shard::Snapshot> Shard::Cut() {
  OARLOCK_CHECK(snapshot_.expired());
  auto snapshot = std::make_shared<const Snapshot>(layout_, current_);
  snapshot_ = snapshot;
  return snapshot;
}

StatusOr<proto::Saved> Shard::Snapshot::Write(Storage& storage, const std::string& output_folder,
                                              int64_t step, int64_t generation) const {
  proto::Saved saved;
  saved.set_step(step);
  saved.set_generation(generation);
  for (size_t index = 0; index < layout_->pieces.size(); ++index) {
    const proto::Piece& piece = layout_->placement->pieces(layout_->pieces[index]);
    const proto::Variable& variable = layout_->placement->variables(piece.variable());
    const kernels::State state = buffer_->StateOf(*layout_, index);
    const checkpoint::ShardView view = {&variable, piece.begin(), piece.end(),
                                        std::span(state).first(1 + variable.slots_size())};
    ASSIGN_OR_RETURN(*saved.add_shards(),
                     checkpoint::WriteShard(storage, output_folder, step, generation, view));
  }
  return saved;
}

}  // namespace oarlock::pserver
