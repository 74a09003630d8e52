#include "checkpoint/writer.h"
#include "tests/checkpoint/faulty_storage.h"
#include "tests/checkpoint/state.h"
#include "tests/support/status.h"

namespace oarlock::checkpoint {
namespace {

using ::testing::ElementsAre;
using testing::Fails;
using testing::FaultyStorage;
using testing::IsBadInput;
using testing::Restore;
using testing::SmallState;
using testing::State;
using testing::Steps;
using testing::Unwrap;
using Fault = FaultyStorage::Fault;

constexpr size_t kSmallStateFiles = 4;

Status SaveAndPrune(Storage& storage, int64_t step, int64_t generation) {
  RETURN_IF_ERROR(SmallState(step).Save(storage, "out", generation).status());
  return Prune(storage, "out", {1});
}

void ExpectEveryCheckpointWhole(Storage& storage) {
  const std::vector<Listed> listed = Unwrap(List(storage, "out"));
  EXPECT_FALSE(listed.empty());
  for (const auto& [step, path] : listed) {
    EXPECT_EQ(Unwrap(Restore(storage, path)), SmallState(step).values);
  }
}

// Saves `step` over step 10 with a fault at each operation in turn, and then once more.
void FaultEveryOperation(Fault fault, int64_t step, int64_t next_step) {
  for (int operations = 0;; ++operations) {
    SCOPED_TRACE(operations);
    FaultyStorage storage;
    ASSERT_OK(SaveAndPrune(storage, 10, 1));
    storage.Arm(fault, operations);
    const Status saved = SaveAndPrune(storage, step, 2);
    if (!storage.Heal()) {
      EXPECT_OK(saved);
      EXPECT_GT(operations, 30);
      return;
    }
    ASSERT_TRUE(Fails(saved, StatusCode::kUnknown, "out/checkpoints", "Input/output error"));
    ExpectEveryCheckpointWhole(storage);

    ASSERT_OK(SaveAndPrune(storage, next_step, fault == Fault::kCrash ? 3 : 2));
    ASSERT_EQ(Unwrap(Restore(storage, "out")), SmallState(next_step).values);
    ASSERT_EQ(storage.files.size(), kSmallStateFiles);
  }
}

TEST(Crash, AtAnyOperationLeavesTheOldOrTheNewAndTheSameStepSavesAgain) {
  FaultEveryOperation(Fault::kCrash, 20, 20);
}

TEST(Crash, LeavesDebrisThatALaterSaveClears) { FaultEveryOperation(Fault::kCrash, 20, 30); }

TEST(Crash, WhileAPublishedStepIsSavedAgainDoesNotHarmIt) {
  FaultEveryOperation(Fault::kCrash, 10, 10);
}

TEST(Failure, OfAnyOperationIsReportedAndTheSameGenerationCanTryAgain) {
  FaultEveryOperation(Fault::kError, 20, 20);
}

TEST(Failure, AFullDiskKeepsTheOnlyCheckpointAndGivesThePathAndReason) {
  FaultyStorage full;
  ASSERT_OK(SaveAndPrune(full, 10, 1));
  const int64_t one = full.BytesUsed();
  for (full.capacity = one; full.capacity < 2 * one - 10; full.capacity += 101) {
    ASSERT_TRUE(
        Fails(SaveAndPrune(full, 20, 1), StatusCode::kUnknown, "step-00000020/", "No space"));
    ASSERT_OK(Prune(full, "out", {1, 20}));
    ASSERT_EQ(Unwrap(Restore(full, "out")), SmallState(10).values);
    ASSERT_EQ(full.BytesUsed(), one);
  }
}

TEST(Prune, CountsOnlyPublishedCheckpoints) {
  FaultyStorage storage;
  for (const int step : {1, 2, 4}) ASSERT_OK(SmallState(step).Save(storage, "out"));
  ASSERT_OK(SmallState(3).WriteShards(storage, "out"));
  EXPECT_TRUE(IsBadInput(Prune(storage, "out", {0}), "at least 1"));
  ASSERT_OK(Prune(storage, "out", {2}));
  EXPECT_THAT(Steps(storage, "out"), ElementsAre(2, 4));
  EXPECT_EQ(storage.files.size(), 2 * kSmallStateFiles);
}

TEST(Prune, LeavesALaterSaveInProgressAndAUsersFiles) {
  FaultyStorage storage;
  ASSERT_OK(SmallState(1).Save(storage, "out"));
  const proto::Manifest later = Unwrap(SmallState(2).WriteShards(storage, "out"));
  for (const char* name :
       {"step-00000002/.9.partial", "step-00000001/notes.txt", "best/manifest.json"}) {
    storage.files[std::string("out/checkpoints/") + name] = "x";
  }
  const auto before = storage.files;
  ASSERT_OK(Prune(storage, "out", {1}));
  ASSERT_OK(Prune(storage, "out", {1, 1}));
  EXPECT_EQ(storage.files, before);
  EXPECT_OK(Publish(storage, "out", later));
}

TEST(Prune, AnOlderGenerationsLateWritesHarmNothingAndGo) {
  FaultyStorage storage;
  ASSERT_OK(SmallState(1).Save(storage, "out", 2));
  State zombie = SmallState(9);
  zombie.manifest.set_step(1);
  ASSERT_OK(zombie.WriteShards(storage, "out", 1));
  ASSERT_OK(Prune(storage, "out", {1}));
  ExpectEveryCheckpointWhole(storage);
  EXPECT_EQ(storage.files.size(), kSmallStateFiles);
}

TEST(Prune, ADamagedManifestDoesNotDisplaceAGoodCheckpoint) {
  FaultyStorage storage;
  for (const int step : {1, 2, 3}) ASSERT_OK(SmallState(step).Save(storage, "out"));
  storage.files.at("out/checkpoints/step-00000003/manifest.json").clear();
  ASSERT_OK(Prune(storage, "out", {1}));
  EXPECT_THAT(Steps(storage, "out"), ElementsAre(2, 3));
}

TEST(Prune, AJobThatFellBackKeepsItsOwnSaves) {
  FaultyStorage storage;
  for (const int step : {10, 30, 20}) ASSERT_OK(SmallState(step).Save(storage, "out"));
  ASSERT_OK(Prune(storage, "out", {1, 20}));
  EXPECT_THAT(Steps(storage, "out"), ElementsAre(20, 30));
}

}  // namespace
}  // namespace oarlock::checkpoint
