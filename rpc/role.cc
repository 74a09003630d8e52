#include "rpc/role.h"

namespace oarlock::rpc {

proto::Envelope OutcomeOf(const Ending& ending) {
  proto::Envelope message;
  message.mutable_outcome()->set_code(static_cast<int>(ending.status.code()));
  message.mutable_outcome()->set_message(MessageOf(ending.status));
  message.mutable_outcome()->set_signal(ending.signal);
  return message;
}

bool Role::Turn(absl::Duration wait) {
  if (ending_) return false;
  std::optional<Event> event = environment_.transport.Receive(busy_ ? absl::ZeroDuration() : wait);
  Status status;
  if (!event) {
    const StatusOr<bool> more = Work();
    status = more.status();
    busy_ = more.value_or(true);
  } else {
    busy_ = true;
    if (auto* received = std::get_if<Received>(&*event)) {
      status = OnMessage(received->link, std::move(received->message));
    } else if (const auto* closed = std::get_if<Closed>(&*event)) {
      status = OnClosed(closed->link, closed->reason);
    } else {
      std::get<Task> (*event)();
    }
  }
  if (!status.ok()) Fail(status);
  return busy_;
}

}  // namespace oarlock::rpc
