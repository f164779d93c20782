// Counts this thread's calls of operator new, which allocations_test.cpp replaces.
#pragma once

#include <cstdint>

namespace plateau {

struct Allocations {
  static inline thread_local int64_t count = 0;
  static inline thread_local int64_t bytes = 0;
};

// Test doubles hold one of these, so that what they allocate is not laid at the engine's door.
class Uncounted {
 public:
  ~Uncounted() {
    Allocations::count = count_;
    Allocations::bytes = bytes_;
  }

 private:
  int64_t count_ = Allocations::count;
  int64_t bytes_ = Allocations::bytes;
};

}  // namespace plateau
