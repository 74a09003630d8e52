#include "rpc/remote_storage.h"

#include <thread>

#include "rpc/grpc_transport.h"
#include "tests/support/files.h"
#include "tests/support/status.h"

namespace oarlock::rpc {
namespace {

using testing::Fails;
using testing::Unwrap;

class RemoteStorageTest : public ::testing::Test {
 protected:
  void Serve() {
    auto transport = Unwrap(MakeGrpcTransport({}));
    Unwrap(transport->Listen(address_));
    server_ = std::jthread([this, transport = std::move(transport)](const std::stop_token& stop) {
      FileService service(*transport, LocalStorage(),
                          {"run", folder_ / "saves", folder_ / "start"});
      while (!stop.stop_requested()) {
        const std::optional<Event> event = transport->Receive(absl::Milliseconds(5));
        if (!event) continue;
        if (const auto* closed = std::get_if<Closed>(&*event)) service.OnClosed(closed->link);
        if (const auto* got = std::get_if<Received>(&*event))
          service.OnRequest(got->link, got->message);
      }
    });
  }

  std::unique_ptr<Storage> Client(const std::string& run = "run") const {
    return MakeRemoteStorage(Unwrap(MakeGrpcTransport({})), address_, run);
  }

  testing::ScratchFolder folder_;
  const std::string address_ = "unix:" + folder_ / "socket";
  std::jthread server_;
};

TEST_F(RemoteStorageTest, FilesOfManyBlocksGoBothWaysAndOneNotCommittedLeavesNothing) {
  Serve();
  const auto remote = Client();
  std::string contents((9 << 20) + 3, 0);
  for (size_t i = 0; i < contents.size(); ++i) contents[i] = static_cast<char>(i % 251);
  ASSERT_OK(remote->WriteAll(folder_ / "saves/a/whole", contents));
  ASSERT_OK(Unwrap(remote->Create(folder_ / "saves/a/dropped"))->Append(BytesOf(contents)));
  EXPECT_TRUE(testing::ReadFile(folder_ / "saves/a/whole") == contents);
  EXPECT_TRUE(Unwrap(remote->ReadAll(folder_ / "saves/a/whole", 1 << 30)) == contents);
  EXPECT_THAT(Unwrap(remote->List(folder_ / "saves/a")), ::testing::ElementsAre("whole"));
  EXPECT_EQ(remote->Find(folder_ / "saves/a"), Storage::Entry::kFolder);
  EXPECT_TRUE(Fails(remote->Open(folder_ / "saves/none"), StatusCode::kNotFound, "saves/none"));
}

TEST_F(RemoteStorageTest, OnlyTheJobsOwnFilesAreServed) {
  Serve();
  const auto remote = Client();
  folder_.Write("start", "weights");
  folder_.Write("saves-of-another/secret", "secret");
  EXPECT_EQ(Unwrap(remote->ReadAll(folder_ / "start", 100)), "weights");
  constexpr StatusCode kDenied = StatusCode::kPermissionDenied;
  EXPECT_TRUE(Fails(remote->WriteAll(folder_ / "start", ""), kDenied));
  EXPECT_TRUE(Fails(remote->Open(folder_ / "saves-of-another/secret"), kDenied));
  EXPECT_TRUE(Fails(remote->WriteAll(folder_ / "saves/../escaped", ""), kDenied));
  EXPECT_TRUE(Fails(Client("another run")->Open(folder_ / "start"), kDenied));
}

TEST_F(RemoteStorageTest, AFileWhoseServiceRestartsMidwayIsNeverCommittedInPart) {
  Serve();
  const auto remote = Client();
  const auto file = Unwrap(remote->Create(folder_ / "saves/torn"));
  ASSERT_OK(file->Append(BytesOf(std::string(5 << 20, 'x'))));
  server_ = {};
  Serve();
  EXPECT_TRUE(Fails(file->Commit(), StatusCode::kUnavailable));
  ASSERT_OK(remote->WriteAll(folder_ / "saves/next", "x"));
  EXPECT_THAT(Unwrap(LocalStorage().List(folder_ / "saves")), ::testing::ElementsAre("next"));
}

}  // namespace
}  // namespace oarlock::rpc
