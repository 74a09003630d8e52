#include "data/cache.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <chrono>
#include <filesystem>

#include "base/log.h"
#include "base/random.h"
#include "base/threads.h"
#include "data/array.h"
#include "data/block_file.h"
#include "data/text_file.h"

namespace oarlock::data {
namespace {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

// Raise it whenever the layout changes, or a reader gives other rows for the same file.
constexpr uint64_t kVersion = 2;

// How long another process's entry may stop growing before this one parses the file itself.
constexpr auto kPatience = 10s;

std::string Environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

StatusOr<std::string> CacheFolder(const proto::Data& data) {
  if (!data.cache().empty()) return data.cache();
  if (const std::string folder = Environment("OARLOCK_CACHE"); !folder.empty())
    return ResolvePath(folder);
  if (const std::string xdg = Environment("XDG_CACHE_HOME"); xdg.starts_with('/')) {
    return xdg + "/oarlock";
  }
  std::string home = Environment("HOME");
  if (const passwd* user = home.empty() ? getpwuid(geteuid()) : nullptr) home = user->pw_dir;
  return home + "/.cache/oarlock";
}

Status CacheError(const Status& cause) {
  return Error(StatusCode::kFailedPrecondition,
               "cannot write to the data cache: {}; set data.cache or OARLOCK_CACHE to a writable "
               "folder with room",
               MessageOf(cause));
}

// What the files of one call have in common.
struct Context {
  Recipe recipe;
  std::string folder;
  uint64_t key;
};

// Changes whenever the file is written or replaced: no program can set a change time back.
struct Stamp {
  int64_t size;
  timespec changed;
  uint64_t origin;
};

StatusOr<Stamp> StampOf(const std::string& path, uint64_t key) {
  struct stat facts{};
  if (stat(path.c_str(), &facts) != 0) return BadInput("{}", MessageOf(SystemError(path)));
  const std::string state =
      fmt::format("{} {} {}.{} {}.{}", facts.st_ino, facts.st_size, facts.st_mtim.tv_sec,
                  facts.st_mtim.tv_nsec, facts.st_ctim.tv_sec, facts.st_ctim.tv_nsec);
  return Stamp{facts.st_size, facts.st_ctim, StreamKey(key, state)};
}

// A second write in the same tick of the file system's clock would leave the same stamp, so a file
// is read only after that tick.
void OutwaitTick(const timespec& changed) {
  const std::chrono::nanoseconds tick = changed.tv_nsec == 0 ? 2000ms : 12ms;
  const auto age =
      std::chrono::system_clock::now().time_since_epoch() -
      (std::chrono::seconds(changed.tv_sec) + std::chrono::nanoseconds(changed.tv_nsec));
  if (age > -tick) std::this_thread::sleep_for(tick - age);
}

// The right to write an entry. Its temporary file is also its lock, so what a killed process leaves
// is known by being unlocked. The lock only saves work: each process writes a file of its own, and
// maps that by its descriptor.
class Claim {
 public:
  explicit Claim(const std::string& entry) : entry_(entry), path_(entry + ".partial") {}
  ~Claim() {
    if (file_.valid()) unlink(path_.c_str());
  }

  const Descriptor& file() const { return file_; }
  const std::string& path() const { return path_; }

  // False, after a pause, if another process holds it.
  StatusOr<bool> TryTake() {
    const std::filesystem::path folder = std::filesystem::path(path_).parent_path();
    std::error_code error;
    if (folder.has_parent_path()) std::filesystem::create_directories(folder.parent_path(), error);
    if (error) return Error(StatusCode::kUnknown, "{}: {}", folder.string(), error.message());
    if (mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) return SystemError(folder.string());
    file_ = Descriptor(open(path_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (file_.valid()) {
      flock(file_.get(), LOCK_EX | LOCK_NB);
      return true;
    }
    // ENOENT: the cache was deleted just now, unless its name is a link that leads nowhere.
    if (errno != EEXIST && (errno != ENOENT || std::filesystem::is_symlink(folder, error))) {
      return SystemError(path_);
    }
    std::this_thread::sleep_for(5ms);
    if (!HolderIsWorking() && unlink(path_.c_str()) != 0 && errno != ENOENT) {
      return SystemError(path_);
    }
    return false;
  }

  // If the cache has been deleted meanwhile, nothing is kept, and nothing is lost.
  void Publish() {
    if (rename(path_.c_str(), entry_.c_str()) == 0) file_ = Descriptor();
  }

 private:
  bool HolderIsWorking() {
    const Descriptor other(open(path_.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    if (!other.valid() || flock(other.get(), LOCK_SH | LOCK_NB) == 0 || errno != EWOULDBLOCK) {
      return false;
    }
    const auto now = std::chrono::steady_clock::now();
    const off_t size = lseek(other.get(), 0, SEEK_END);
    if (std::exchange(seen_size_, size) != size) seen_growing_ = now;
    return now - seen_growing_ < kPatience;
  }

  std::string entry_;
  std::string path_;
  Descriptor file_;
  off_t seen_size_ = -1;
  std::chrono::steady_clock::time_point seen_growing_;
};

class CachedTable final : public Table {
 public:
  // An entry is named after the path, so that an edited file replaces its old rows.
  CachedTable(std::string path, std::shared_ptr<const Context> context)
      : path_(std::move(path)),
        context_(std::move(context)),
        entry_(fmt::format("{}/{:016x}.rows", context_->folder, StreamKey(context_->key, path_))) {}

  const std::string& path() const override { return path_; }
  const proto::TableIndex& index() const override { return files_.front()->index(); }
  int64_t source_bytes() const { return stamp_.size; }

  // Whether the cache has the file as it is now.
  StatusOr<bool> Load() {
    ASSIGN_OR_RETURN(stamp_, StampOf(path_, context_->key));
    const Descriptor file(open(entry_.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    struct stat facts{};
    return fstat(file.get(), &facts) == 0 && facts.st_uid == geteuid() && Adopt(file);
  }

  Status LoadOrParse(int threads) {
    Claim claim(entry_);
    while (true) {
      const StatusOr<bool> taken = claim.TryTake();
      if (!taken.ok()) return CacheError(taken.status());
      ASSIGN_OR_RETURN(const bool loaded, Load());
      if (loaded) return OkStatus();
      if (*taken) break;
    }
    OutwaitTick(stamp_.changed);
    BlockWriter writer(claim.file(), claim.path());
    Status status = context_->recipe.IsText() ? ParseText(path_, context_->recipe, threads, writer)
                                              : ParseArray(path_, context_->recipe, writer);
    if (status.ok()) status = writer.Finish(stamp_.origin);
    ASSIGN_OR_RETURN(const Stamp after, StampOf(path_, context_->key));
    if (after.origin != stamp_.origin) {
      return BadInput("{}: changed while it was being read; wait until it is complete", path_);
    }
    if (!status.ok()) return absl::IsInvalidArgument(status) ? status : CacheError(status);
    if (!Adopt(claim.file())) return CacheError(SystemError(claim.path()));
    claim.Publish();
    return OkStatus();
  }

  StatusOr<const std::byte*> Row(int64_t row) override {
    if (const std::byte* bytes = files_.back()->Row(row)) return bytes;
    RETURN_IF_ERROR(Rebuild());
    if (const std::byte* bytes = files_.back()->Row(row)) return bytes;
    return Error(StatusCode::kDataLoss, "{}: is damaged again as soon as it is written", entry_);
  }

  std::string Place(int64_t row, int slice, int64_t element) const override {
    if (context_->recipe.IsText()) {
      const StatusOr<std::string> place = TextPlace(path_, context_->recipe, row, slice, element);
      if (place.ok()) return *place;
    }
    return fmt::format("{}: row {}", path_, row);
  }

  void Warm(RowSpan rows) override { newest_.load()->Warm(rows); }
  void Release(RowSpan rows) override { newest_.load()->Release(rows); }

 private:
  bool Adopt(const Descriptor& descriptor) {
    std::unique_ptr<BlockFile> file = BlockFile::Map(descriptor, stamp_.origin);
    if (file == nullptr) return false;
    files_.push_back(std::move(file));
    if (files_.size() == 1) newest_ = files_.back().get();
    return true;
  }

  Status Rebuild() {
    LogWarning("{}: its cached copy {} is damaged; parsing it again", path_, entry_);
    unlink(entry_.c_str());
    RETURN_IF_ERROR(LoadOrParse(AvailableCpus()));
    if (!std::ranges::equal(files_.back()->index().checksums(), index().checksums())) {
      files_.pop_back();
      return BadInput("{}: has changed since the job opened it", path_);
    }
    newest_ = files_.back().get();
    return OkStatus();
  }

  std::string path_;
  std::shared_ptr<const Context> context_;
  std::string entry_;
  Stamp stamp_{};
  // Damaged ones stay mapped, since their good rows may be in use.
  std::vector<std::unique_ptr<BlockFile>> files_;
  // For the thread that gives hints.
  std::atomic<BlockFile*> newest_ = nullptr;
};

Status ParseAll(const std::vector<CachedTable*>& tables, const std::string& folder) {
  constexpr double kWorthMentioning = 200e6;
  double bytes = 1;
  for (const CachedTable* table : tables) bytes += static_cast<double>(table->source_bytes());
  if (bytes > kWorthMentioning) LogInfo("Parsing {:.0f} MB of data into {}", bytes / 1e6, folder);

  const int cpus = AvailableCpus();
  std::vector<Status> results(tables.size());
  std::atomic<int64_t> failed = INT64_MAX;
  ThreadPool(std::min<int>(cpus, tables.size())).ParallelFor(std::ssize(tables), [&](int64_t i) {
    if (i > failed) return;
    // Each file gets the share of the CPUs that it has of the bytes.
    const double share = static_cast<double>(tables[i]->source_bytes()) / bytes;
    results[i] = tables[i]->LoadOrParse(static_cast<int>(share * cpus) + 1);
    if (!results[i].ok()) failed = i;
  });
  for (const Status& result : results) RETURN_IF_ERROR(result);
  return OkStatus();
}

}  // namespace

StatusOr<Tables> OpenCached(const std::vector<std::string>& paths, const Recipe& recipe) {
  // Users who share a folder keep apart, since none trusts another's entries.
  const uint64_t key = StreamKey(kVersion << 32 | geteuid(), recipe.Fingerprint());
  ASSIGN_OR_RETURN(const std::string folder, CacheFolder(recipe.data));
  const auto context = std::make_shared<Context>(Context{recipe, folder, key});
  Tables tables;
  std::vector<CachedTable*> missing;
  for (const std::string& path : paths) {
    auto table = std::make_unique<CachedTable>(path, context);
    ASSIGN_OR_RETURN(const bool loaded, table->Load());
    if (!loaded) missing.push_back(table.get());
    tables.push_back(std::move(table));
  }
  if (!missing.empty()) RETURN_IF_ERROR(ParseAll(missing, folder));
  return tables;
}

}  // namespace oarlock::data
