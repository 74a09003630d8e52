#include "base/storage.h"

#include <sys/stat.h>

#include <filesystem>

#include "tests/support/files.h"
#include "tests/support/status.h"

namespace oarlock {
namespace {

using ::testing::ElementsAre;
using testing::Fails;
using testing::IsBadInput;
using ::testing::IsEmpty;
using testing::ReadFile;
using testing::Unwrap;

class Local : public ::testing::Test {
 protected:
  const testing::ScratchFolder folder_;
  Storage& storage_ = LocalStorage();
};

TEST_F(Local, AFileReplacesTheOldOneOnlyAtItsCommit) {
  const std::string path = folder_ / "a/b/file";
  ASSERT_OK(storage_.WriteAll(path, "old"));
  const auto file = Unwrap(storage_.Create(path));
  ASSERT_OK(file->Append(BytesOf("ne")));
  ASSERT_OK(file->Append(BytesOf("w")));
  EXPECT_EQ(ReadFile(path), "old");
  ASSERT_OK(file->Commit());
  EXPECT_EQ(ReadFile(path), "new");
  EXPECT_THAT(Unwrap(storage_.List(folder_ / "a/b")), ElementsAre("file"));
}

TEST_F(Local, ADroppedFileLeavesNothing) {
  ASSERT_OK(Unwrap(storage_.Create(folder_ / "file"))->Append(BytesOf("text")));
  EXPECT_THAT(Unwrap(storage_.List(folder_.path())), IsEmpty());
}

TEST_F(Local, ReadsARangeWhollyOrFails) {
  const std::string path = folder_.Write("file", "abcdef");
  const auto file = Unwrap(storage_.Open(path));
  std::string part(3, ' ');
  ASSERT_OK(file->ReadAt(2, std::as_writable_bytes(std::span(part))));
  EXPECT_EQ(part, "cde");
  EXPECT_TRUE(
      Fails(file->ReadAt(4, std::as_writable_bytes(std::span(part))), StatusCode::kDataLoss, path));
  EXPECT_EQ(Unwrap(storage_.ReadAll(path, 6)), "abcdef");
  EXPECT_TRUE(IsBadInput(storage_.ReadAll(path, 5), path, "limit is 5"));
}

TEST_F(Local, ErrorsNameThePathAndAPipeDoesNotBlock) {
  EXPECT_TRUE(Fails(storage_.Open(folder_ / "none"), StatusCode::kNotFound, folder_ / "none"));
  const std::string pipe = folder_ / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  EXPECT_TRUE(IsBadInput(storage_.Open(pipe), pipe));
  EXPECT_TRUE(IsBadInput(storage_.Create(pipe), pipe));
  const std::string file = folder_.Write("file", "");
  EXPECT_TRUE(
      Fails(storage_.Create(file + "/under"), StatusCode::kUnknown, file, "Not a directory"));
}

TEST_F(Local, FindsListsAndRemoves) {
  for (const char* name : {"top/b", "top/a/deep", "top/c"}) folder_.Write(name, "");
  EXPECT_EQ(storage_.Find(folder_ / "top/a"), Storage::Entry::kFolder);
  EXPECT_EQ(storage_.Find(folder_ / "top/b"), Storage::Entry::kFile);
  EXPECT_THAT(Unwrap(storage_.List(folder_ / "top")), ElementsAre("a", "b", "c"));
  EXPECT_OK(storage_.Remove(folder_ / "top"));
  EXPECT_EQ(storage_.Find(folder_ / "top"), Storage::Entry::kMissing);
  EXPECT_THAT(Unwrap(storage_.List(folder_ / "top")), IsEmpty());
  EXPECT_OK(storage_.Remove(folder_ / "top/a"));
}

TEST_F(Local, RemovingDoesNotFollowALink) {
  const std::string kept = folder_.Write("kept/file", "text");
  std::filesystem::create_directory_symlink(folder_ / "kept", folder_ / "link");
  EXPECT_OK(storage_.Remove(folder_ / "link"));
  EXPECT_EQ(ReadFile(kept), "text");
}

TEST_F(Local, ALogGrows) {
  for (const char* line : {"1\n", "2\n"})
    ASSERT_OK(storage_.AppendToLog(folder_ / "logs/log", line));
  EXPECT_EQ(ReadFile(folder_ / "logs/log"), "1\n2\n");
}

TEST_F(Local, AFolderHasOneLockAtATime) {
  auto held = Unwrap(storage_.Lock(folder_ / "out"));
  EXPECT_TRUE(Fails(storage_.Lock(folder_ / "out"), StatusCode::kAlreadyExists, folder_ / "out"));
  held.reset();
  EXPECT_OK(storage_.Lock(folder_ / "out"));
}

TEST(ResolvePath, MakesAPathAbsoluteAndKeepsItsDotDots) {
  EXPECT_EQ(Unwrap(ResolvePath("./a//b/", "/jobs")), "/jobs/a/b");
  EXPECT_EQ(Unwrap(ResolvePath("/data/x", "/jobs")), "/data/x");
  EXPECT_EQ(Unwrap(ResolvePath("../x", "/jobs")), "/jobs/../x");
  EXPECT_EQ(Unwrap(ResolvePath("x")), std::filesystem::current_path() / "x");
}

TEST(ResolvePath, AUrlIsNeverALocalFolder) {
  EXPECT_TRUE(IsBadInput(ResolvePath("hdfs://cluster/x", "/jobs"), "'hdfs'"));
  EXPECT_EQ(Unwrap(ResolvePath("/odd/a://b")), "/odd/a:/b");
  EXPECT_TRUE(IsBadInput(ResolvePath(""), "empty"));
}

}  // namespace
}  // namespace oarlock
