// How the threads of a step divide an operation. ggml starts them, and holds them at a barrier between
// operations.
#pragma once

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

namespace plateau {

// One of the threads that run an operation together.
struct Thread {
  int index;
  int count;

  // Where its even share of `items` begins and ends.
  int begin(int items) const { return static_cast<int>(int64_t{items} * index / count); }
  int end(int items) const { return Thread{index + 1, count}.begin(items); }
};

class Team {
 public:
  explicit Team(int threads) : members_(threads) {}

  // Returns once every thread has called it.
  void barrier(Thread thread) {
    constexpr int kSpinsBeforeYielding = 1 << 14;
    const unsigned round = round_.load(std::memory_order_relaxed);
    if (arrived_.fetch_add(1, std::memory_order_acq_rel) == thread.count - 1) {
      arrived_.store(0, std::memory_order_relaxed);
      round_.store(round + 1, std::memory_order_release);
      return;
    }
    for (int spins = 0; round_.load(std::memory_order_acquire) == round; ++spins) {
      if (spins > kSpinsBeforeYielding) std::this_thread::yield();
    }
  }

  // Runs each task once, by work stealing. A thread goes through its own share in order, so that it reads
  // memory in one stream, and then helps the others. Every thread must call this, with a barrier between two
  // calls.
  template <typename Run>
  void share_tasks(Thread thread, int tasks, Run run) {
    // Calls alternate between two counters, so that the idle one can be reset with no barrier of its own.
    Member& self = members_[thread.index];
    const int turn = self.turn ^= 1;
    self.taken[turn ^ 1].store(0, std::memory_order_relaxed);
    for (int offset = 0; offset < thread.count; ++offset) {
      const Thread owner{(thread.index + offset) % thread.count, thread.count};
      std::atomic<int>& taken = members_[owner.index].taken[turn];
      const int share = owner.end(tasks) - owner.begin(tasks);
      while (taken.load(std::memory_order_relaxed) < share) {
        const int next = taken.fetch_add(1, std::memory_order_relaxed);
        if (next < share) run(owner.begin(tasks) + next);
      }
    }
  }

 private:
  static constexpr size_t kCacheLineBytes = 64;

  struct alignas(kCacheLineBytes) Member {
    std::atomic<int> taken[2] = {};
    int turn = 0;
  };

  std::vector<Member> members_;
  alignas(kCacheLineBytes) std::atomic<int> arrived_ = 0;
  alignas(kCacheLineBytes) std::atomic<unsigned> round_ = 0;
};

}  // namespace plateau
