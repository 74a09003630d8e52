#include "base/threads.h"

#include <sched.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "base/shape.h"

namespace oarlock {
namespace {

// The whole CPUs that one cgroup's quota allows, in either version's files; zero for no quota.
int64_t Quota(const std::filesystem::path& group) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? CeilDiv(quota, period) : 0;
}

std::filesystem::path OwnCgroup() {
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (line.starts_with("0::/")) return line.substr(4);
  }
  return {};
}

}  // namespace

int AvailableCpus(const std::string& cgroup_root) {
  cpu_set_t mask;
  int64_t cpus = sched_getaffinity(0, sizeof(mask), &mask) == 0
                     ? CPU_COUNT(&mask)
                     : std::thread::hardware_concurrency();
  for (std::filesystem::path group = OwnCgroup();; group = group.parent_path()) {
    if (const int64_t quota = Quota(cgroup_root / group); quota > 0) cpus = std::min(cpus, quota);
    if (group.empty()) break;
  }
  return static_cast<int>(std::max<int64_t>(cpus, 1));
}

ThreadPool::ThreadPool(int threads) {
  for (int i = 1; i < threads; ++i) {
    workers_.emplace_back([this] {
      std::unique_lock lock(mutex_);
      while (!stopping_) {
        Drain(lock);
        started_.wait(lock, [this] { return stopping_ || next_ < count_; });
      }
    });
  }
}

ThreadPool::~ThreadPool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  started_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::ParallelFor(int64_t count, const std::function<void(int64_t)>& body) {
  std::unique_lock lock(mutex_);
  body_ = &body;
  next_ = 0;
  count_ = unfinished_ = count;
  if (count > 1) started_.notify_all();
  Drain(lock);
  finished_.wait(lock, [this] { return unfinished_ == 0; });
}

void ThreadPool::Drain(std::unique_lock<std::mutex>& lock) {
  while (next_ < count_) {
    const int64_t index = next_++;
    lock.unlock();
    (*body_)(index);
    lock.lock();
    if (--unfinished_ == 0) finished_.notify_one();
  }
}

}  // namespace oarlock
