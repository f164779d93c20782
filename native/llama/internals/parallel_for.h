// Spreads the work of loading a model over threads that end with it. Steps use ggml's threads instead.
#pragma once

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

namespace plateau {

// Calls `work(index)` once for each index below `count`, and returns when all have ended.
template <typename Work>
void parallel_for(size_t count, int threads, Work work) {
  std::atomic<size_t> next = 0;
  const auto work_on = [&] {
    for (size_t index = next++; index < count; index = next++) work(index);
  };
  std::vector<std::thread> helpers(std::clamp<size_t>(count, 1, threads) - 1);
  for (std::thread& helper : helpers) helper = std::thread(work_on);
  work_on();
  for (std::thread& helper : helpers) helper.join();
}

}  // namespace plateau
