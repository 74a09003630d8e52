#include "rpc/framing.h"

#include <algorithm>
#include <array>
#include <random>

#include "rpc/conversation.h"
#include "tests/rpc/fixtures.h"

namespace oarlock::rpc {
namespace {

using proto::Frame;
using testing::Fails;
using testing::Unwrap;

std::string LengthOf(uint32_t length) { return {reinterpret_cast<char*>(&length), sizeof(length)}; }

std::string Encoded(const Frame& frame) {
  return LengthOf(frame.ByteSizeLong()) + frame.SerializeAsString();
}

Frame WithPayload(uint64_t size, uint64_t region = kInline, uint64_t offset = 0) {
  Frame frame;
  frame.mutable_envelope();
  frame.add_sizes(size);
  frame.add_regions(region);
  frame.add_offsets(offset);
  return frame;
}

std::string Output(Conversation& conversation) {
  std::string text;
  while (conversation.has_output()) text += TextOf(conversation.TakeChunk());
  return text;
}

Sharing NewSharing() {
  const auto memory = std::make_shared<SharedMemory>();
  return {memory, Unwrap(memory->Allocate(1))};
}

// Two ends that have shaken hands.
struct Ends {
  explicit Ends(bool shared = true)
      : sharing(NewSharing()),
        sender(sharing, kLongWait),
        receiver(shared ? NewSharing() : Sharing(), kLongWait) {
    EXPECT_OK(Hear(Output(sender)));
    EXPECT_OK(sender.Hear(PayloadOf(Output(receiver)), arrivals));
    EXPECT_OK(Hear(Output(sender)));
  }

  Status Hear(const std::string& text) { return receiver.Hear(PayloadOf(text), arrivals); }

  Frame Announcement(const Region& region) const {
    Frame frame;
    frame.mutable_region()->set_id(region.id);
    frame.mutable_region()->set_file_descriptor(region.descriptor.get());
    return frame;
  }

  Sharing sharing;
  Conversation sender;
  Conversation receiver;
  std::vector<Arrival> arrivals;
};

TEST(Payload, GivesFloatsOnlyFromOneAlignedFragment) {
  const std::array<float, 3> values = {1, 2, 3};
  const Bytes bytes = std::as_bytes(std::span(values));
  EXPECT_EQ(Payload{{bytes}}.floats(), values.data());
  EXPECT_EQ(Payload{{bytes.subspan(1)}}.floats(), nullptr);
  EXPECT_EQ((Payload{{bytes.first(4), bytes.subspan(4)}}.floats()), nullptr);
}

TEST(Framing, MessagesSurviveBeingCutAnywhere) {
  for (int seed = 0; seed < 50; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    Ends ends;
    std::vector<std::vector<std::string>> sent(1 + random() % 6);
    for (size_t number = 0; number < sent.size(); ++number) {
      Message message = Numbered(number);
      for (int count = random() % 5; count > 0; --count) {
        sent[number].push_back(RandomText(random() % 3 == 0 ? 0 : random() % 300, random()));
        Payload payload = PayloadOf(sent[number].back());
        const Bytes whole = payload.fragments[0];
        const size_t cut = random() % (whole.size() + 1);
        payload.fragments = {whole.first(cut), {}, whole.subspan(cut), {}};
        message.payloads.push_back(payload);
      }
      ASSERT_OK(ends.sender.Send(message));
    }
    for (std::string rest = Output(ends.sender); !rest.empty();) {
      const size_t cut = random() % (1 + seed * 5 + 1);
      ASSERT_OK(ends.Hear(rest.substr(0, cut)));
      rest.erase(0, cut);
    }
    std::vector<std::vector<std::string>> received;
    for (const Arrival& arrival : ends.arrivals) {
      EXPECT_EQ(arrival.message.header.generation(), received.size());
      std::ranges::transform(arrival.message.payloads, std::back_inserter(received.emplace_back()),
                             TextOf);
    }
    EXPECT_EQ(received, sent);
  }
}

TEST(Framing, SmallPayloadsShareAChunkAndAreNotCopied) {
  Ends ends;
  const Message message = Numbered(1, {PayloadOf("first"), PayloadOf("second")});
  ASSERT_OK(ends.sender.Send(message));
  ASSERT_OK(ends.sender.Send(message));
  ASSERT_OK(ends.receiver.Hear(ends.sender.TakeChunk(), ends.arrivals));
  ASSERT_EQ(ends.arrivals.size(), 2);
  EXPECT_EQ(ends.arrivals[1].message.payloads[1].fragments[0].data(),
            message.payloads[1].fragments[0].data());
}

TEST(Framing, ClaimsPastTheLimitsAreRefusedBeforeTheirBytesCome) {
  const auto refused = [](const std::string& text, const char* what) {
    return Fails(Ends().Hear(text), StatusCode::kResourceExhausted, what, "limit");
  };
  EXPECT_TRUE(refused(LengthOf(kMostHeaderBytes + 1), "bytes of header"));
  EXPECT_TRUE(refused(Encoded(WithPayload(kMostInlineBytes + 1)), "bytes of payloads"));
  Frame wrapping = WithPayload(UINT64_MAX);
  wrapping.MergeFrom(WithPayload(2));
  EXPECT_TRUE(refused(Encoded(wrapping), "bytes of payloads"));
  Frame many = WithPayload(0);
  for (auto* field : {many.mutable_sizes(), many.mutable_regions(), many.mutable_offsets()}) {
    field->Resize(kMostPayloads + 1, 0);
  }
  EXPECT_TRUE(refused(Encoded(many), "payloads"));
  EXPECT_OK(Ends().Hear(Encoded(WithPayload(kMostInlineBytes))));
}

TEST(Framing, MalformedFramesAreRefused) {
  const auto refused = [](const std::string& text, const char* why) {
    return Fails(Ends().Hear(text), StatusCode::kDataLoss, why);
  };
  EXPECT_TRUE(refused(LengthOf(2) + "\xff\xff", "cannot be parsed"));
  Frame frame = WithPayload(1);
  frame.clear_offsets();
  EXPECT_TRUE(refused(Encoded(frame), "inconsistent"));
  EXPECT_TRUE(refused(Encoded(WithPayload(1, 7)), "region 7, which is not shared"));
  frame.Clear();
  frame.set_freed(7);
  EXPECT_TRUE(refused(Encoded(frame), "out of place"));
  frame.set_mapped(7);
  EXPECT_TRUE(refused(Encoded(frame), "out of place"));
  frame.mutable_hello()->set_version(kWireVersion);
  EXPECT_TRUE(refused(Encoded(frame), "out of place"));
}

TEST(Framing, TheHandshakeMustComeFirstAndMatchInVersion) {
  std::vector<Arrival> arrivals;
  const auto first = [&](const Frame& frame) {
    return Conversation({}, kLongWait).Hear(PayloadOf(Encoded(frame)), arrivals);
  };
  EXPECT_TRUE(Fails(first(WithPayload(0)), StatusCode::kDataLoss, "out of place"));
  Frame frame;
  frame.mutable_hello()->set_version(kWireVersion + 1);
  EXPECT_TRUE(Fails(first(frame), StatusCode::kFailedPrecondition, "same build"));
  EXPECT_TRUE(arrivals.empty());
}

TEST(Framing, AReferenceMustLieInsideItsRegion) {
  const auto hear = [](int64_t size, int64_t offset_from_end) {
    Ends ends;
    const auto region = Unwrap(ends.sharing.memory->Allocate(100));
    return ends.Hear(Encoded(ends.Announcement(*region)) +
                     Encoded(WithPayload(size, region->id, region->size + offset_from_end)));
  };
  EXPECT_OK(hear(8, -8));
  EXPECT_TRUE(Fails(hear(9, -8), StatusCode::kDataLoss, "outside"));
  EXPECT_TRUE(Fails(hear(0, 1), StatusCode::kDataLoss, "outside"));
  EXPECT_TRUE(Fails(hear(-1, -8), StatusCode::kDataLoss, "outside"));
}

TEST(Framing, AnEndThatSharesNothingMapsNothing) {
  Ends ends(/*shared=*/false);
  EXPECT_TRUE(Fails(ends.Hear(Encoded(ends.Announcement(*ends.sharing.probe))),
                    StatusCode::kDataLoss, "out of place"));
}

TEST(Framing, DamagedStreamsGiveAnErrorOrReadablePayloads) {
  int errors = 0;
  for (int seed = 0; seed < 500; ++seed) {
    std::mt19937_64 random(seed);
    Ends ends;
    const auto region = Unwrap(ends.sharing.memory->Allocate(100));
    const Payload shared{{Bytes(region->memory.get() + 10, 50)}};
    for (int i = 0; i < 3; ++i) ASSERT_OK(ends.sender.Send(Numbered(i, {shared, PayloadOf("ab")})));
    std::string text = Output(ends.sender);
    for (int i = 0; i <= seed % 3; ++i) text[random() % text.size()] = static_cast<char>(random());
    errors += ends.Hear(text).ok() ? 0 : 1;
    for (const Arrival& arrival : ends.arrivals) {
      for (const Payload& payload : arrival.message.payloads) {
        EXPECT_LE(TextOf(payload).size(), region->size) << "seed " << seed;
      }
    }
  }
  EXPECT_GT(errors, 250);
}

}  // namespace
}  // namespace oarlock::rpc
