#include "rpc/local_network.h"

#include <deque>
#include <vector>

namespace oarlock::rpc {

// A link has the same id at both ends.
class LocalNetwork::LocalTransport final : public Transport {
 public:
  explicit LocalTransport(LocalNetwork& network) : network_(network) {}

  ~LocalTransport() override {
    std::erase_if(network_.listeners_, [this](const auto& entry) { return entry.second == this; });
    while (!peers_.empty()) Close(peers_.begin()->first);
  }

  StatusOr<std::string> Listen(const std::string& address) override {
    if (network_.listeners_.emplace(address, this).second) return address;
    return Error(StatusCode::kAlreadyExists, "{} is in use", address);
  }

  LinkId Connect(const std::string& address, absl::Duration patience) override {
    const LinkId link{++network_.links_};
    attempts_[link] = {address, network_.now_() + patience};
    RetryAttempts();
    return link;
  }

  void Send(LinkId link, Message message) override {
    if (const auto attempt = attempts_.find(link); attempt != attempts_.end()) {
      attempt->second.unsent.emplace_back(Received{link, std::move(message)});
    } else if (const auto peer = peers_.find(link); peer != peers_.end()) {
      peer->second->inboxes_[link].emplace_back(Received{link, std::move(message)});
    }
  }

  void Close(LinkId link) override {
    attempts_.erase(link);
    inboxes_.erase(link);
    if (const auto peer = peers_.extract(link)) {
      peer.mapped()->peers_.erase(link);
      peer.mapped()->inboxes_[link].emplace_back(
          Closed{link, absl::UnavailableError("the peer closed the link")});
    }
  }

  std::optional<Event> Receive(absl::Duration /*wait*/) override {
    RetryAttempts();
    const size_t choice = network_.choose_ ? network_.choose_(inboxes_.size()) : 0;
    if (choice >= inboxes_.size()) return std::nullopt;
    const auto inbox = std::next(inboxes_.begin(), choice);
    std::optional<Event> event = std::move(inbox->second.front());
    inbox->second.pop_front();
    if (inbox->second.empty()) inboxes_.erase(inbox);
    return event;
  }

  void Post(Task task) override { inboxes_[LinkId::kNone].emplace_back(std::move(task)); }

  StatusOr<Memory> Allocate(size_t bytes) override { return AllocateHost(bytes); }

 private:
  struct Attempt {
    std::string address;
    absl::Time deadline;
    std::deque<Event> unsent;
  };

  void RetryAttempts() {
    for (auto entry = attempts_.begin(); entry != attempts_.end();) {
      auto& [link, attempt] = *entry;
      if (const auto found = network_.listeners_.find(attempt.address);
          found != network_.listeners_.end()) {
        LocalTransport* peer = peers_[link] = found->second;
        peer->peers_[link] = this;
        if (!attempt.unsent.empty()) peer->inboxes_[link] = std::move(attempt.unsent);
      } else if (network_.now_() >= attempt.deadline) {
        inboxes_[link].emplace_back(
            Closed{link, Error(StatusCode::kUnavailable, "nobody listens at {}", attempt.address)});
      } else {
        ++entry;
        continue;
      }
      entry = attempts_.erase(entry);
    }
  }

  LocalNetwork& network_;
  std::map<LinkId, Attempt> attempts_;
  std::map<LinkId, LocalTransport*> peers_;
  // None is empty.
  std::map<LinkId, std::deque<Event>> inboxes_;
};

std::unique_ptr<Transport> LocalNetwork::MakeTransport() {
  return std::make_unique<LocalTransport>(*this);
}

}  // namespace oarlock::rpc
