// Peers in processes of their own, which freeze, die or compute.
#include <absl/time/clock.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <tuple>

#include "tests/rpc/fixtures.h"

namespace oarlock::rpc {
namespace {

using testing::Fails;
using testing::Unwrap;

constexpr absl::Duration kLiveness = absl::Milliseconds(400);
constexpr const char* kReportVariable = "OARLOCK_TEST_REPORT_TO";
constexpr const char* kListenVariable = "OARLOCK_TEST_LISTEN_AT";

// Turns a copy of this program into a peer. It connects and reports its address. It answers each
// message with a payload, after being busy for as many milliseconds as the message's number.
class PeerMain : public ::testing::Environment {
  void SetUp() override {
    const char* parent = std::getenv(kReportVariable);
    if (parent == nullptr) return;
    const auto transport = MakeTransport({.insecure = true, .liveness = kLongWait});
    Message report;
    report.header.mutable_join()->set_address(
        Unwrap(transport->Listen(std::getenv(kListenVariable))));
    transport->Send(transport->Connect(parent, kLongWait), report);
    while (const std::optional<Event> event = transport->Receive(kLongWait)) {
      if (const auto* received = std::get_if<Received>(&*event)) {
        absl::SleepFor(absl::Milliseconds(received->message.header.generation()));
        transport->Send(received->link, Numbered(0, {Allocated(*transport, "answer")}));
      }
    }
    std::_Exit(1);
  }
};

[[maybe_unused]] const auto* const kPeerMain = ::testing::AddGlobalTestEnvironment(new PeerMain);

// Has two links to a peer: the one that the peer opened, and one to the peer's address.
class PeerProcess : public ::testing::TestWithParam<Route> {
 protected:
  PeerProcess() {
    std::string report = fmt::format("{}={}", kReportVariable, Unwrap(transport_->Listen(At("a"))));
    std::string listen = fmt::format("{}={}", kListenVariable, At("b"));
    std::array<std::string, 2> words = {"/proc/self/exe", "--gtest_brief=1"};
    const std::array<char*, 3> arguments = {words[0].data(), words[1].data()};
    std::vector<char*> variables = {report.data(), listen.data()};
    for (char** variable = environ; *variable != nullptr; ++variable)
      variables.push_back(*variable);
    variables.push_back(nullptr);
    peer_ = fork();
    OARLOCK_CHECK(peer_ >= 0);
    if (peer_ == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      execve(arguments[0], arguments.data(), variables.data());
      std::_Exit(1);
    }
    const auto reported = Next<Received>(*transport_);
    answered_ = reported.link;
    address_ = reported.message.header.join().address();
    dialed_ = transport_->Connect(address_, kLongWait);
    Ask(dialed_);
  }

  ~PeerProcess() override { Kill(); }

  std::string At(const char* name) const {
    return GetParam() == Route::kTcp ? "127.0.0.1:0" : "unix:" + folder_ / name;
  }

  Payload Ask(LinkId link, absl::Duration busy = absl::ZeroDuration()) {
    transport_->Send(link, Numbered(absl::ToInt64Milliseconds(busy)));
    return Next<Received>(*transport_).message.payloads.at(0);
  }

  void Freeze() const {
    kill(peer_, SIGSTOP);
    waitpid(peer_, nullptr, WUNTRACED);
  }

  void Kill() {
    if (peer_ == 0) return;
    kill(peer_, SIGKILL);
    waitpid(std::exchange(peer_, 0), nullptr, 0);
  }

  // More than the sockets can buffer.
  void Flood() {
    const Payload payload = PayloadOf(std::string(32 << 20, 'x'));
    for (const LinkId link : {answered_, dialed_}) transport_->Send(link, Numbered(0, {payload}));
  }

  void ExpectBothClosed(const std::string& cause) {
    std::array closed = {Next<Closed>(*transport_), Next<Closed>(*transport_)};
    if (closed[0].link != dialed_) std::swap(closed[0], closed[1]);
    EXPECT_EQ(std::tie(closed[0].link, closed[1].link), std::tie(dialed_, answered_));
    EXPECT_TRUE(Fails(closed[0].reason, StatusCode::kUnavailable, address_, cause));
    EXPECT_TRUE(Fails(closed[1].reason, StatusCode::kUnavailable, cause,
                      GetParam() == Route::kTcp ? "127.0.0.1:" : "process "));
  }

  testing::ScratchFolder folder_;
  std::unique_ptr<Transport> transport_ = MakeTransport({.insecure = true, .liveness = kLiveness});
  pid_t peer_ = 0;
  std::string address_;
  LinkId answered_;
  LinkId dialed_;
};

INSTANTIATE_TEST_SUITE_P(Routes, PeerProcess, ::testing::Values(Route::kSharedMemory, Route::kTcp),
                         ::testing::PrintToStringParamName());

TEST_P(PeerProcess, ThatIsKilledIsNamedAndItsPayloadsStayReadable) {
  const Payload payload = Ask(dialed_);
  Kill();
  ExpectBothClosed("has died");
  EXPECT_EQ(TextOf(payload), "answer");
}

TEST_P(PeerProcess, ThatIsKilledLeavesItsAddressFree) {
  Kill();
  EXPECT_OK(transport_->Listen(address_));
}

TEST_P(PeerProcess, ThatFreezesIsNamed) {
  Freeze();
  ExpectBothClosed("has not answered for 400ms");
}

TEST_P(PeerProcess, ThatFreezesDuringATransferIsNamed) {
  Freeze();
  Flood();
  ExpectBothClosed("has not answered");
}

TEST_P(PeerProcess, ThatFreezesDoesNotBlockShutdown) {
  transport_ = MakeTransport({.insecure = true, .liveness = absl::Hours(1)});
  answered_ = dialed_ = transport_->Connect(address_, kLongWait);
  Ask(dialed_);
  Freeze();
  Flood();
  transport_ = nullptr;
  EXPECT_EQ(waitpid(peer_, nullptr, WNOHANG), 0);
}

TEST_P(PeerProcess, ThatIsBusyForLongStaysConnected) {
  EXPECT_EQ(TextOf(Ask(dialed_, 3 * kLiveness)), "answer");
  EXPECT_EQ(TextOf(Ask(answered_)), "answer");
}

}  // namespace
}  // namespace oarlock::rpc
