// Pulls the weights that come next in from memory at an even pace, while the present ones are multiplied.
#pragma once

#include "cpu/x86/instructions.h"

namespace plateau {
namespace {

// It reads their two halves side by side, since two streams get more from memory than one.
class Prefetcher {
 public:
  // Fetches as many `bytes` as are at `present`, from where those end, in that many `steps`.
  Prefetcher(const void* present, size_t bytes, int steps)
      : next_(reinterpret_cast<uintptr_t>(present) + bytes),
        half_bytes_(bytes / 2),
        step_bytes_(static_cast<int>((half_bytes_ + steps - 1) / steps)) {}

  void step(int steps = 1) {
    const auto* line = reinterpret_cast<const char*>(next_);  // NOLINT(performance-no-int-to-ptr)
    for (int at = 0; at < steps * step_bytes_; at += 64) {
      _mm_prefetch(line + at, _MM_HINT_T1);
      _mm_prefetch(line + at + half_bytes_, _MM_HINT_T1);
    }
    next_ += steps * step_bytes_;
  }

 private:
  // An address, and no pointer, since it may run past the weights.
  uintptr_t next_;
  size_t half_bytes_;
  int step_bytes_;
};

}  // namespace
}  // namespace plateau
