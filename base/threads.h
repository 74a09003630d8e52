#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace oarlock {

// The CPUs that this process may use: its affinity mask, capped by its cgroup's quota.
int AvailableCpus(const std::string& cgroup_root = "/sys/fs/cgroup");

// Threads that sleep between loops. One caller at a time.
class ThreadPool {
 public:
  // The caller counts as one of the threads.
  explicit ThreadPool(int threads);
  ~ThreadPool();

  // Calls body(i) for each i in [0, count), handing indices out in rising order. Blocks until all
  // have returned.
  void ParallelFor(int64_t count, const std::function<void(int64_t)>& body);

 private:
  void Drain(std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;  // Guards everything but workers_.
  std::condition_variable started_;
  std::condition_variable finished_;
  const std::function<void(int64_t)>* body_ = nullptr;
  int64_t next_ = 0;
  int64_t count_ = 0;
  int64_t unfinished_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> workers_;
};

}  // namespace oarlock
