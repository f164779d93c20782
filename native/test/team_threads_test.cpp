// The team's barrier and work stealing. Under TSan, the plain counters here show any gap in either.
#include <gtest/gtest.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "cpu/team.h"

namespace plateau {
namespace {

TEST(Team, RunsEachTaskOnceAndHoldsEveryThreadAtTheBarrier) {
  for (int threads = 1; threads <= 4; ++threads) {
    constexpr int kRounds = 40;
    Team team(threads);
    std::vector<int> runs(kRounds);
    const auto work = [&](Thread thread) {
      for (int tasks = 0; tasks <= kRounds; ++tasks) {
        team.share_tasks(thread, tasks, [&](int task) { ++runs[task]; });
        team.barrier(thread);
        for (int task = 0; task < kRounds; ++task) EXPECT_EQ(runs[task], std::max(0, tasks - task));
        team.barrier(thread);
      }
    };
    std::vector<std::jthread> members;
    members.reserve(threads);
    for (int index = 0; index < threads; ++index) members.emplace_back(work, Thread{index, threads});
  }
}

}  // namespace
}  // namespace plateau
