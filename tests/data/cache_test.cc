#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "base/descriptor.h"
#include "tests/data/fixture.h"

namespace oarlock::data {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;

constexpr int kRows = 100000;

class CacheTest : public DataTest {
 protected:
  CacheTest() {
    for (int row = 0; row < kRows; ++row) text_ += fmt::format("{}\n", row);
    folder_.Write("a.csv", text_);
  }

  proto::Data Job(const std::string& train) {
    return Section("format: csv, shuffle: false, inputs: {x: {columns: 0}}, train: " + train);
  }
  Opened Open() { return OpenTraining(data_, 1); }
  bool ReadsRight() { return ReadField(Open(), 0) == Counting(kRows); }

  std::string Entry() {
    const std::vector<std::string> entries = CacheEntries();
    EXPECT_EQ(entries.size(), 1);
    return entries.at(0);
  }

  // A process that opens the data and exits with 0 if it is right.
  pid_t StartReader() {
    const pid_t child = fork();
    if (child == 0) {
      Opened dataset = Open();
      _exit(dataset.ok() && ReadField(**dataset, 0) == Counting(kRows) ? 0 : 1);
    }
    return child;
  }

  static void FlipByte(const std::string& path, int64_t offset) {
    std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
    const int byte = file.seekg(offset).get();
    file.seekp(offset).put(static_cast<char>(byte ^ 1));
  }

  std::string text_;
  proto::Data data_ = Job("a.csv");
};

TEST_F(CacheTest, ParsesAFileOnceIntoAPrivateFolder) {
  EXPECT_TRUE(ReadsRight());
  fs::create_hard_link(Entry(), folder_ / "first");
  data_.mutable_inputs(0)->add_mean(0);
  EXPECT_TRUE(ReadsRight());
  EXPECT_TRUE(fs::equivalent(Entry(), folder_ / "first"));
  EXPECT_EQ(fs::status(folder_ / "cache").permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(Entry()).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(CacheTest, TheEnvironmentPlacesTheCacheUnlessTheJobDoes) {
  const auto place = [&](const char* variable, const std::string& value, const std::string& cache) {
    setenv(variable, (folder_ / value).c_str(), 1);
    _exit(ReadsRight() && fs::exists(folder_ / cache) ? 0 : 1);
  };
  const auto succeeds = ::testing::ExitedWithCode(0);
  EXPECT_EXIT(place("OARLOCK_CACHE", "own", "cache"), succeeds, "");
  data_.clear_cache();
  EXPECT_EXIT(place("OARLOCK_CACHE", "own", "own"), succeeds, "");
  EXPECT_EXIT((unsetenv("OARLOCK_CACHE"), place("XDG_CACHE_HOME", "xdg", "xdg/oarlock")), succeeds,
              "");
  data_.set_cache(folder_ / "a.csv/cache");
  EXPECT_TRUE(
      testing::Fails(Open(), StatusCode::kFailedPrecondition, "a.csv/cache", "OARLOCK_CACHE"));
}

TEST_F(CacheTest, NeverServesAnEditedFileStale) {
  const std::string path = folder_.Write("a.csv", "0\n");
  const auto time = fs::last_write_time(path);
  for (int value = 1; value < 10; ++value) {
    std::ofstream(path) << value << "\n";
    fs::last_write_time(path, time);
    EXPECT_THAT(ReadField(Open(), 0), ElementsAre(value));
  }
  EXPECT_EQ(CacheEntries().size(), 1);
}

TEST_F(CacheTest, RebuildsADamagedOrCutEntry) {
  ASSERT_TRUE(ReadsRight());
  const int64_t size = fs::file_size(Entry());
  for (const int64_t offset : {int64_t{0}, size / 2, size - 30, size - 12, size - 1}) {
    FlipByte(Entry(), offset);
    EXPECT_TRUE(ReadsRight()) << offset;
    fs::resize_file(Entry(), offset);
    EXPECT_TRUE(ReadsRight()) << offset;
    EXPECT_EQ(fs::file_size(Entry()), size);
  }
}

TEST_F(CacheTest, NeverRepairsAnOpenSetFromAChangedFile) {
  const auto dataset = Unwrap(Open());
  FlipByte(Entry(), 0);
  folder_.Write("a.csv", "7" + text_);
  float value = 0;
  EXPECT_TRUE(IsBadInput(dataset->Read({0, 0, 1}, std::array{&value}), "a.csv: has changed"));
}

TEST_F(CacheTest, MayBeDeletedAtAnyTime) {
  const auto dataset = Unwrap(Open());
  const std::jthread deleter([&](const std::stop_token& stop) {
    for (std::error_code ignored; !stop.stop_requested(); usleep(500)) {
      fs::remove_all(folder_ / "cache", ignored);
    }
  });
  for (int i = 0; i < 10; ++i) EXPECT_TRUE(ReadsRight());
  EXPECT_EQ(ReadField(*dataset, 0), Counting(kRows));
}

TEST_F(CacheTest, ProcessesShareOneEntryThoughSomeAreKilled) {
  for (int round = 0; round < 8; ++round) {
    fs::remove_all(folder_ / "cache");
    const pid_t victim = StartReader();
    const std::array survivors = {StartReader(), StartReader(), StartReader()};
    usleep(round * 500);
    kill(victim, SIGKILL);
    waitpid(victim, nullptr, 0);
    for (const pid_t child : survivors) {
      int status = -1;
      waitpid(child, &status, 0);
      EXPECT_EQ(status, 0);
    }
    EXPECT_TRUE(ReadsRight());
  }
}

TEST_F(CacheTest, ClearsWhatAKilledProcessLeft) {
  ASSERT_TRUE(ReadsRight());
  fs::rename(Entry(), Entry() + ".partial");
  EXPECT_TRUE(ReadsRight());
  EXPECT_TRUE(Entry().ends_with(".rows"));
}

TEST_F(CacheTest, IdentityIsByContent) {
  const auto of = [&](const std::string& train) {
    return Unwrap(OpenTraining(Job(train), 1))->identity();
  };
  folder_.Write("b", "1\n");
  folder_.Write("c", "2\n");
  folder_.Write("moved-\xff", "1\n");
  const proto::DataIdentity before = of("[b, c]");
  EXPECT_EQ(DescribeChange(before, of("[moved-*, c]")), "");
  EXPECT_THAT(DescribeChange(before, of("[b, a.csv, c]")), HasSubstr("a.csv is new"));
  EXPECT_THAT(DescribeChange(before, of("c")), HasSubstr("/b is gone"));
  EXPECT_THAT(DescribeChange(before, of("[c, b]")), HasSubstr("is in the place of"));
  folder_.Write("c", "3\n");
  EXPECT_THAT(DescribeChange(before, of("[b, c]")), HasSubstr("/c have changed"));
  folder_.Write("c", "2\n3\n");
  EXPECT_THAT(DescribeChange(before, of("[b, c]")), HasSubstr("had 1 rows, and now has 2"));
}

using SlowCacheTest = CacheTest;

TEST_F(SlowCacheTest, DoesNotWaitForeverForAFrozenProcess) {
  ASSERT_TRUE(ReadsRight());
  const Descriptor held(open(Entry().c_str(), O_RDWR));
  ASSERT_EQ(flock(held.get(), LOCK_EX), 0);
  fs::rename(Entry(), Entry() + ".partial");
  EXPECT_TRUE(ReadsRight());
}

}  // namespace
}  // namespace oarlock::data
