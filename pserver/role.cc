#include "pserver/role.h"

#include "base/log.h"
#include "pserver/server.h"
#include "rpc/member.h"

namespace oarlock::pserver {
namespace {

class Pserver final : public rpc::Member {
 public:
  Pserver(rpc::Environment environment, const std::string& coordinator, proto::Join join)
      : Member(std::move(environment), coordinator, std::move(join)),
        server_(environment_, [this](StatusOr<proto::Saved> saved) { OnSaved(std::move(saved)); }) {
  }

  // This process holds state, so it stays until the job has saved.
  void Signal(int number) override {
    proto::Envelope report;
    report.mutable_stop_request()->set_signal(number);
    Report(std::move(report));
    EndWithoutCoordinator(number);
  }

 private:
  Status OnOrder(const proto::Envelope& order) override {
    proto::Envelope report;
    if (order.has_fence()) {
      *report.mutable_fenced() = server_.Fence(generation());
    } else if (order.has_load()) {
      const proto::Load& load = order.load();
      RETURN_IF_ERROR(server_.Load(load));
      LogInfo("generation {}: pserver {} is at step {}", generation(), load.index(), load.step());
      report.mutable_loaded();
    } else {
      return order.has_save() ? server_.Save(order.save()) : OkStatus();
    }
    Report(std::move(report));
    return OkStatus();
  }

  Status OnPeerMessage(rpc::LinkId link, rpc::Message message) override {
    return server_.OnMessage(link, message);
  }

  // The coordinator hears of a lost trainer itself.
  void OnPeerClosed(rpc::LinkId /*link*/, const Status& /*reason*/) override {}

  void OnSaved(StatusOr<proto::Saved> saved) {
    if (!saved.ok()) return Fail(saved.status());
    LogInfo("wrote {} shards of step {}", saved->shards_size(), saved->step());
    proto::Envelope report;
    *report.mutable_saved() = *std::move(saved);
    Report(std::move(report));
  }

  Server server_;
};

}  // namespace

std::unique_ptr<rpc::Role> MakeRole(rpc::Environment environment, const std::string& coordinator,
                                    const std::string& address) {
  proto::Join join;
  join.set_role(proto::Join::PSERVER);
  join.set_address(address);
  return std::make_unique<Pserver>(std::move(environment), coordinator, std::move(join));
}

}  // namespace oarlock::pserver
