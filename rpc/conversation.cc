#include "rpc/conversation.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

namespace oarlock::rpc {
namespace {

using proto::Frame;

constexpr size_t kMostComplaintBytes = 500;

Status OutOfPlace() { return Error(StatusCode::kDataLoss, "a frame is out of place"); }

void Describe(const Region& region, Frame::Region& description) {
  description.set_id(region.id);
  description.set_file_descriptor(region.descriptor.get());
}

}  // namespace

Conversation::Conversation(Sharing sharing, absl::Duration liveness)
    : sharing_(std::move(sharing)) {
  Frame frame;
  Frame::Hello& hello = *frame.mutable_hello();
  hello.set_version(kWireVersion);
  hello.set_liveness_milliseconds(absl::ToInt64Milliseconds(liveness));
  hello.set_process_id(getpid());
  if (sharing_.memory) {
    hello.set_nonce(sharing_.memory->nonce());
    Describe(*sharing_.probe, *hello.mutable_probe());
  }
  SendControl(frame);
}

Status Conversation::Send(Message message) {
  OARLOCK_CHECK(open_ && !said_goodbye_);
  Frame frame;
  *frame.mutable_envelope() = std::move(message.header);
  for (const Payload& payload : message.payloads) {
    const auto region = peer_maps_ours_ ? sharing_.memory->Find(payload) : nullptr;
    if (region) Announce(region);
    frame.add_sizes(payload.size());
    frame.add_regions(region ? region->id : kInline);
    frame.add_offsets(region ? payload.fragments[0].data() - region->memory.get() : 0);
  }
  RETURN_IF_ERROR(WriteFrame(frame, output_));
  for (int i = 0; i < frame.regions_size(); ++i) {
    if (frame.regions(i) == kInline) output_.Append(std::move(message.payloads[i]));
  }
  return OkStatus();
}

void Conversation::Announce(const std::shared_ptr<const Region>& region) {
  if (!announced_.try_emplace(region->id, region).second) return;
  Frame frame;
  Describe(*region, *frame.mutable_region());
  SendControl(frame);
}

void Conversation::SendHeartbeat() { SendControl(Frame()); }

void Conversation::RegionFreed(uint64_t id) {
  if (announced_.erase(id) == 0) return;
  Frame frame;
  frame.set_freed(id);
  SendControl(frame);
}

void Conversation::SayGoodbye(const std::string& complaint) {
  Frame frame;
  frame.mutable_goodbye()->set_complaint(complaint);
  SendControl(frame);
  said_goodbye_ = true;
  mapped_.clear();
}

void Conversation::SendControl(const Frame& frame) {
  if (!said_goodbye_) OARLOCK_CHECK(WriteFrame(frame, output_).ok());
}

Payload Conversation::TakeChunk() {
  return output_.Take(std::min(output_.size(), kMostChunkBytes));
}

Status Conversation::Hear(Payload chunk, std::vector<Arrival>& arrivals) {
  input_.Append(std::move(chunk));
  while (!goodbye_) {
    ASSIGN_OR_RETURN(std::optional<ReceivedFrame> received, input_.Next());
    if (!received) break;
    RETURN_IF_ERROR(Handle(*received, arrivals));
  }
  return OkStatus();
}

Status Conversation::Handle(ReceivedFrame& received, std::vector<Arrival>& arrivals) {
  Frame& frame = received.frame;
  if (frame.has_goodbye()) goodbye_ = frame.goodbye().complaint().substr(0, kMostComplaintBytes);
  if (goodbye_ || said_goodbye_ || frame.body_case() == Frame::BODY_NOT_SET) return OkStatus();
  if (!peer_) return frame.has_hello() ? HandleHello(frame.hello()) : OutOfPlace();
  if (!open_) {
    if (!frame.has_welcome()) return OutOfPlace();
    open_ = true;
    peer_maps_ours_ = sharing_.memory && frame.welcome().mapped_probe();
    return OkStatus();
  }
  switch (frame.body_case()) {
    case Frame::kEnvelope: {
      RETURN_IF_ERROR(ResolveReferences(received));
      const size_t bytes =
          sizeof(Arrival) + received.bytes + received.payloads.size() * sizeof(Payload);
      arrivals.push_back(
          {{std::move(*frame.mutable_envelope()), std::move(received.payloads)}, bytes});
      return OkStatus();
    }
    case Frame::kRegion:
      return HandleRegion(frame.region());
    case Frame::kMapped: {
      const auto found = announced_.find(frame.mapped());
      if (found == announced_.end()) return OutOfPlace();
      found->second = nullptr;
      return OkStatus();
    }
    case Frame::kFreed:
      return mapped_.erase(frame.freed()) == 1 ? OkStatus() : OutOfPlace();
    default:
      return OutOfPlace();
  }
}

Status Conversation::HandleHello(const Frame::Hello& hello) {
  if (hello.version() != kWireVersion) {
    return Error(StatusCode::kFailedPrecondition,
                 "wire versions {} and {} differ; run the same build of Oarlock everywhere",
                 kWireVersion, hello.version());
  }
  peer_ = hello;
  we_map_peers_ = sharing_.memory && hello.has_probe() && Map(hello.probe()).ok();
  Frame frame;
  frame.mutable_welcome()->set_mapped_probe(we_map_peers_);
  SendControl(frame);
  return OkStatus();
}

Status Conversation::HandleRegion(const Frame::Region& region) {
  if (!we_map_peers_ || region.id() == kInline || mapped_.contains(region.id())) {
    return OutOfPlace();
  }
  if (mapped_.size() == kMostMappedRegions) {
    return Error(StatusCode::kResourceExhausted, "a link may share at most {} regions of memory",
                 kMostMappedRegions);
  }
  ASSIGN_OR_RETURN(mapped_[region.id()], Map(region));
  Frame frame;
  frame.set_mapped(region.id());
  SendControl(frame);
  return OkStatus();
}

StatusOr<Payload> Conversation::Map(const Frame::Region& region) const {
  return MapPeerRegion({.process_id = peer_->process_id(),
                        .descriptor = region.file_descriptor(),
                        .nonce = peer_->nonce(),
                        .id = region.id()});
}

Status Conversation::ResolveReferences(ReceivedFrame& received) const {
  const Frame& frame = received.frame;
  for (int i = 0; i < frame.regions_size(); ++i) {
    if (frame.regions(i) == kInline) continue;
    const auto found = mapped_.find(frame.regions(i));
    if (found == mapped_.end()) {
      return Error(StatusCode::kDataLoss, "a payload is in region {}, which is not shared",
                   frame.regions(i));
    }
    const Bytes whole = found->second.fragments[0];
    if (frame.offsets(i) > whole.size() || frame.sizes(i) > whole.size() - frame.offsets(i)) {
      return Error(StatusCode::kDataLoss, "a payload ends outside region {}", frame.regions(i));
    }
    received.payloads[i] = {{whole.subspan(frame.offsets(i), frame.sizes(i))}, found->second.owner};
  }
  return OkStatus();
}

}  // namespace oarlock::rpc
