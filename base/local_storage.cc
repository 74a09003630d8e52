#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "base/descriptor.h"
#include "base/memory.h"
#include "base/storage.h"

namespace oarlock {
namespace {

namespace fs = std::filesystem;

StatusOr<Descriptor> OpenDescriptor(const std::string& path, int flags) {
  Descriptor descriptor(open(path.c_str(), flags | O_CLOEXEC, 0666));
  if (!descriptor.valid()) return SystemError(path);
  return descriptor;
}

fs::path FolderOf(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

// Makes the creation, renaming or removal of `path` durable.
Status SyncName(const fs::path& path) {
  ASSIGN_OR_RETURN(const Descriptor folder, OpenDescriptor(FolderOf(path), O_RDONLY | O_DIRECTORY));
  // Some network file systems cannot sync a folder, and need not.
  return fsync(folder.get()) == 0 || errno == EINVAL ? OkStatus() : SystemError(path.string());
}

Status MakeFolders(const fs::path& folder) {
  if (std::error_code ignored; fs::is_directory(folder, ignored)) return OkStatus();
  if (FolderOf(folder) != folder) RETURN_IF_ERROR(MakeFolders(FolderOf(folder)));
  if (mkdir(folder.c_str(), 0777) != 0 && errno != EEXIST) return SystemError(folder.string());
  return SyncName(folder);
}

Status WriteFully(const Descriptor& descriptor, Bytes bytes, const std::string& path) {
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor.get(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return SystemError(path);
    if (written > 0) bytes = bytes.subspan(written);
  }
  return OkStatus();
}

class LocalReadableFile final : public ReadableFile {
 public:
  LocalReadableFile(std::string path, Descriptor descriptor, int64_t size)
      : path_(std::move(path)), descriptor_(std::move(descriptor)), size_(size) {}

  int64_t size() const override { return size_; }

  Status ReadAt(int64_t offset, std::span<std::byte> target) const override {
    while (!target.empty()) {
      const ssize_t count = pread(descriptor_.get(), target.data(), target.size(), offset);
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) return SystemError(path_);
      if (count == 0) return Error(StatusCode::kDataLoss, "{}: ends at byte {}", path_, offset);
      target = target.subspan(count);
      offset += count;
    }
    return OkStatus();
  }

 private:
  std::string path_;
  Descriptor descriptor_;
  int64_t size_;
};

class LocalWritableFile final : public WritableFile {
 public:
  LocalWritableFile(std::string path, std::string temporary, Descriptor descriptor)
      : path_(std::move(path)),
        temporary_(std::move(temporary)),
        descriptor_(std::move(descriptor)) {}

  ~LocalWritableFile() override {
    if (!temporary_.empty()) unlink(temporary_.c_str());
  }

  // Past its first MiB, a file goes to the disk directly. Finding pages for the page cache costs
  // several times the CPU of all else in a save, and would evict the job's data.
  Status Append(Bytes bytes) override {
    if (const size_t head = std::min(bytes.size(), head_left_); head > 0) {
      RETURN_IF_ERROR(WriteFully(descriptor_, bytes.first(head), path_));
      head_left_ -= head;
      bytes = bytes.subspan(head);
    }
    if (!bytes.empty() && block_ == nullptr) {
      ASSIGN_OR_RETURN(block_, AllocateHost(kBlockBytes));
      fcntl(descriptor_.get(), F_SETFL, O_DIRECT);  // Where it is not offered, the cache serves.
    }
    while (!bytes.empty()) {
      const size_t count = std::min(bytes.size(), kBlockBytes - filled_);
      std::memcpy(block_.get() + filled_, bytes.data(), count);
      bytes = bytes.subspan(count);
      filled_ += count;
      if (filled_ == kBlockBytes) RETURN_IF_ERROR(WriteBlock());
    }
    return OkStatus();
  }

  Status Commit() override {
    if (filled_ > 0) {
      fcntl(descriptor_.get(), F_SETFL, 0);  // Direct writes must be whole sectors.
      RETURN_IF_ERROR(WriteBlock());
    }
    if (fsync(descriptor_.get()) != 0 || rename(temporary_.c_str(), path_.c_str()) != 0) {
      return SystemError(path_);
    }
    temporary_.clear();
    return SyncName(path_);
  }

 private:
  static constexpr size_t kHeadBytes = size_t{1} << 20;
  static constexpr size_t kBlockBytes = size_t{4} << 20;

  Status WriteBlock() {
    return WriteFully(descriptor_, {block_.get(), std::exchange(filled_, 0)}, path_);
  }

  std::string path_;
  std::string temporary_;
  Descriptor descriptor_;
  size_t head_left_ = kHeadBytes;
  Memory block_;
  size_t filled_ = 0;
};

struct LocalLock final : FolderLock {
  Descriptor descriptor;
};

class LocalStorageImpl final : public Storage {
 public:
  Entry Find(const std::string& path) override {
    struct stat facts{};
    if (stat(path.c_str(), &facts) != 0) return Entry::kMissing;
    return S_ISDIR(facts.st_mode) ? Entry::kFolder : Entry::kFile;
  }

  bool IsLink(const std::string& path) override {
    std::error_code absent;
    return fs::is_symlink(path, absent);
  }

  StatusOr<std::vector<std::string>> List(const std::string& folder) override {
    std::vector<std::string> names;
    std::error_code error;
    for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
      names.push_back(entry->path().filename());
    }
    if (error && error != std::errc::no_such_file_or_directory) {
      return Error(StatusCode::kUnknown, "{}: {}", folder, error.message());
    }
    std::ranges::sort(names);
    return names;
  }

  StatusOr<std::unique_ptr<ReadableFile>> Open(const std::string& path) override {
    // Without O_NONBLOCK, opening a named pipe would wait for a writer.
    ASSIGN_OR_RETURN(Descriptor descriptor, OpenDescriptor(path, O_RDONLY | O_NONBLOCK));
    struct stat facts{};
    if (fstat(descriptor.get(), &facts) != 0) return SystemError(path);
    if (!S_ISREG(facts.st_mode)) return BadInput("{}: is not a regular file", path);
    return std::make_unique<LocalReadableFile>(path, std::move(descriptor), facts.st_size);
  }

  StatusOr<std::unique_ptr<WritableFile>> Create(const std::string& path) override {
    if (struct stat facts{}; stat(path.c_str(), &facts) == 0 && !S_ISREG(facts.st_mode)) {
      return BadInput("{}: is not a regular file", path);
    }
    RETURN_IF_ERROR(MakeFolders(FolderOf(path)));
    while (true) {  // Processes on other hosts may have the same id.
      std::string temporary = FolderOf(path) / fmt::format(".{}-{}.partial", getpid(), ++created_);
      Descriptor descriptor(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
      if (descriptor.valid()) {
        return std::make_unique<LocalWritableFile>(path, std::move(temporary),
                                                   std::move(descriptor));
      }
      if (errno != EEXIST) return SystemError(path);
    }
  }

  Status AppendToLog(const std::string& path, std::string_view text) override {
    RETURN_IF_ERROR(MakeFolders(FolderOf(path)));
    ASSIGN_OR_RETURN(const Descriptor log, OpenDescriptor(path, O_WRONLY | O_CREAT | O_APPEND));
    return WriteFully(log, BytesOf(text), path);
  }

  Status Remove(const std::string& path) override {
    std::error_code error;
    const auto removed = fs::remove_all(path, error);
    if (error) return Error(StatusCode::kUnknown, "{}: {}", path, error.message());
    return removed > 0 ? SyncName(path) : OkStatus();
  }

  StatusOr<std::unique_ptr<FolderLock>> Lock(const std::string& folder) override {
    RETURN_IF_ERROR(MakeFolders(folder));
    auto lock = std::make_unique<LocalLock>();
    ASSIGN_OR_RETURN(lock->descriptor, OpenDescriptor(folder + "/.lock", O_RDWR | O_CREAT));
    if (flock(lock->descriptor.get(), LOCK_EX | LOCK_NB) == 0) return lock;
    if (errno != EWOULDBLOCK) return SystemError(folder);
    return Error(StatusCode::kAlreadyExists, "{}: is in use", folder);
  }

 private:
  std::atomic<int64_t> created_ = 0;
};

}  // namespace

Storage& LocalStorage() {
  static LocalStorageImpl storage;
  return storage;
}

}  // namespace oarlock
