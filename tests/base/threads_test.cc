#include "base/threads.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <algorithm>
#include <latch>

#include "tests/support/files.h"

namespace oarlock {
namespace {

TEST(ThreadPool, RunsEachIndexOnceInLoopAfterLoop) {
  for (const int threads : {1, 2, 5}) {
    ThreadPool pool(threads);
    for (int count = 0; count < 200; ++count) {
      std::vector<int> calls(count);
      pool.ParallelFor(count, [&](int64_t i) { ++calls[i]; });
      ASSERT_EQ(calls, std::vector<int>(count, 1));
    }
  }
}

TEST(ThreadPool, AllItsThreadsWorkAtOnceAndTheCallerIsOne) {
  std::latch together(3);
  std::vector<std::thread::id> ids(3);
  ThreadPool(3).ParallelFor(3, [&](int64_t i) {
    ids[i] = std::this_thread::get_id();
    together.arrive_and_wait();
  });
  EXPECT_EQ(std::ranges::count(ids, std::this_thread::get_id()), 1);
}

int AllowedCpus() {
  cpu_set_t mask;
  sched_getaffinity(0, sizeof(mask), &mask);
  return CPU_COUNT(&mask);
}

TEST(AvailableCpus, FollowsTheAffinityMask) {
  const testing::ScratchFolder no_quota;
  EXPECT_EQ(AvailableCpus(no_quota.path()), AllowedCpus());
  std::thread([&] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(AvailableCpus(no_quota.path()), 1);
  }).join();
}

TEST(AvailableCpus, IsCappedByAQuotaRoundedUp) {
  const testing::ScratchFolder cgroup;
  const std::pair<const char*, int> quotas[] = {{"50000 100000\n", 1},
                                                {"150000 100000\n", 2},
                                                {"999900000 100000\n", 9999},
                                                {"max 100000\n", 9999}};
  for (const auto& [quota, cpus] : quotas) {
    cgroup.Write("cpu.max", quota);
    EXPECT_EQ(AvailableCpus(cgroup.path()), std::min(cpus, AllowedCpus())) << quota;
  }
}

TEST(AvailableCpus, ReadsTheFirstVersionsQuotaToo) {
  const testing::ScratchFolder cgroup;
  cgroup.Write("cpu/cpu.cfs_period_us", "100000\n");
  cgroup.Write("cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(AvailableCpus(cgroup.path()), AllowedCpus());
  cgroup.Write("cpu/cpu.cfs_quota_us", "100000\n");
  EXPECT_EQ(AvailableCpus(cgroup.path()), 1);
}

}  // namespace
}  // namespace oarlock
