#include "rpc/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <sstream>

#include "tests/rpc/fixtures.h"

namespace oarlock::rpc {
namespace {

using testing::Fails;
using testing::Unwrap;

// How many regions this process has mapped as their owner ("rw-s") or as a peer ("r--s").
int Mappings(const std::string& mode) {
  std::istringstream maps(testing::ReadFile("/proc/self/maps"));
  int count = 0;
  for (std::string line; std::getline(maps, line);) {
    if (line.find(mode) != line.npos && line.find("memfd:oarlock") != line.npos) ++count;
  }
  return count;
}

// Whether a later change to the sender's memory shows at the receiver.
bool GoesByReference(Transport& sender, LinkId link, Transport& receiver) {
  const Memory memory = Unwrap(sender.Allocate(10'000));
  sender.Send(link, Numbered(1, {{{Bytes(memory.get() + 64, 9000)}, memory}}));
  const Payload payload = Next<Received>(receiver).message.payloads.at(0);
  EXPECT_EQ(TextOf(payload), std::string(9000, '\0'));
  memory.get()[64] = std::byte{'x'};
  return TextOf(payload)[0] == 'x' && payload.floats() != nullptr;
}

TEST(SharedMemory, TheFirstMessageGoesByReferenceOnlyOnAUnixSocket) {
  for (const Route route : {Route::kSharedMemory, Route::kUnixSocket, Route::kTcp, Route::kTls}) {
    Pair pair(route);
    EXPECT_EQ(GoesByReference(*pair.client, pair.link, *pair.server),
              route == Route::kSharedMemory);
  }
}

TEST(SharedMemory, RepliesGoByReferenceToo) {
  Pair pair(Route::kSharedMemory);
  pair.client->Send(pair.link, {});
  EXPECT_TRUE(GoesByReference(*pair.server, Next<Received>(*pair.server).link, *pair.client));
}

TEST(SharedMemory, APeerThatCannotMapGetsTheBytesInline) {
  Pair pair(Route::kUnixSocket);
  const auto sharing = MakeTransport();
  EXPECT_FALSE(GoesByReference(*sharing, sharing->Connect(pair.address, kLongWait), *pair.server));
}

TEST(SharedMemory, ARegionFreedJustAfterSendArrivesIntact) {
  Pair pair(Route::kSharedMemory);
  for (int i = 0; i < 50; ++i) {
    const Payload payload = Allocated(*pair.client, RandomText(5000, i));
    pair.client->Send(pair.link, Numbered(i, {{payload.fragments}}));
    if (i == 10) pair.client->Receive(absl::Milliseconds(20));  // The rest follow the handshake.
  }
  for (int i = 0; i < 50; ++i) {
    EXPECT_EQ(TextOf(Next<Received>(*pair.server).message.payloads.at(0)), RandomText(5000, i));
  }
}

TEST(SharedMemory, ARegionIsMappedOnceAndDroppedWhenFreed) {
  Pair pair(Route::kSharedMemory);
  const int owned = Mappings("rw-s");
  Payload payload = Allocated(*pair.client, "weights");
  std::vector<Message> held;
  for (int i = 0; i < 3; ++i) {
    pair.client->Send(pair.link, Numbered(i, {payload}));
    held.push_back(Next<Received>(*pair.server).message);
  }
  EXPECT_EQ(Mappings("r--s"), 1);
  held.clear();
  EXPECT_EQ(Mappings("r--s"), 1);
  payload = {};
  EXPECT_TRUE(Eventually([&] { return Mappings("r--s") == 0 && Mappings("rw-s") == owned; }));
}

TEST(SharedMemory, MappingsAreDroppedWhenTheLinkCloses) {
  Pair pair(Route::kSharedMemory);
  const Payload payload = Allocated(*pair.client, "weights");
  pair.client->Send(pair.link, Numbered(1, {payload}));
  Next<Received>(*pair.server);
  EXPECT_EQ(Mappings("r--s"), 1);
  pair.client->Close(pair.link);
  Next<Closed>(*pair.server);
  EXPECT_EQ(Mappings("r--s"), 0);
}

TEST(SharedMemory, MemoryIsZeroedAlignedAndOutlivesItsTransport) {
  for (const size_t size : {0, 1, 4097, 5'000'000}) {
    const Memory memory = Unwrap(MakeTransport()->Allocate(size));
    EXPECT_EQ(reinterpret_cast<uintptr_t>(memory.get()) % 4096, 0);
    EXPECT_EQ(std::count(memory.get(), memory.get() + size, std::byte{0}), size);
  }
}

TEST(SharedMemory, MoreThanTheHostHasIsRefused) {
  EXPECT_TRUE(Fails(MakeTransport()->Allocate(size_t{1} << 46), StatusCode::kResourceExhausted,
                    "70368744177664 bytes"));
}

TEST(SharedMemory, OnlyAPayloadWhollyInsideARegionIsFound) {
  const auto memory = std::make_shared<SharedMemory>();
  const auto region = Unwrap(memory->Allocate(100));
  const Bytes whole(region->memory.get(), region->size);
  EXPECT_EQ(memory->Find({{whole}}), region);
  EXPECT_EQ(memory->Find({{whole.last(1)}}), region);
  EXPECT_EQ(memory->Find({{Bytes(whole.data() + 1, whole.size())}}), nullptr);
  EXPECT_EQ(memory->Find({{Bytes(whole.data() - 1, 2)}}), nullptr);
  EXPECT_EQ(memory->Find(PayloadOf("private")), nullptr);
}

TEST(SharedMemory, OnlyTheAnnouncedSealedRegionIsMapped) {
  const auto memory = std::make_shared<SharedMemory>();
  const auto region = Unwrap(memory->Allocate(100));
  const RegionPlace place{getpid(), region->descriptor.get(), memory->nonce(), region->id};
  EXPECT_OK(MapPeerRegion(place));
  EXPECT_NE(ftruncate(region->descriptor.get(), 0), 0);

  RegionPlace wrong = place;
  ++wrong.nonce;
  EXPECT_TRUE(Fails(MapPeerRegion(wrong), StatusCode::kNotFound, "not the shared memory"));

  // Opening this pipe would block.
  const testing::ScratchFolder folder;
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  const Descriptor pipe(open((folder / "pipe").c_str(), O_RDONLY | O_NONBLOCK));
  wrong = place;
  wrong.descriptor = pipe.get();
  EXPECT_TRUE(Fails(MapPeerRegion(wrong), StatusCode::kNotFound, "not the shared memory"));

  const std::string name = fmt::format("oarlock-{:016x}-{}", place.nonce, place.id);
  const Descriptor unsealed(memfd_create(name.c_str(), MFD_ALLOW_SEALING));
  wrong.descriptor = unsealed.get();
  EXPECT_TRUE(Fails(MapPeerRegion(wrong), StatusCode::kFailedPrecondition, "not sealed"));
}

}  // namespace
}  // namespace oarlock::rpc
