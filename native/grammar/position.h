// A place in a grammar: every reading of the text so far that is still possible.
#pragma once

#include <array>
#include <cstdint>

namespace plateau::grammar {

// Ends a list of callers. A thread with no callers is at the top level.
inline constexpr uint32_t kNoCaller = 0;

struct Thread {
  uint32_t pc;
  uint32_t count;
  uint32_t callers;  // The first of the threads that go on when this one's rule returns.

  bool operator==(const Thread&) const = default;
  uint32_t hash() const { return (pc * 0x9E3779B1U) ^ (count * 0x85EBCA77U) ^ (callers * 0xC2B2AE3DU); }
};

// Threads that call one rule at one place in the text wait in one list, and the rule runs once for all of
// them. So alternatives that nest take room in proportion to their depth, and do not double at each level.
struct Caller {
  Thread resume;
  uint32_t next;
};

// All that a sequence keeps between tokens.
struct Position {
  static constexpr uint32_t kMaxThreads = 2048;
  static constexpr uint32_t kMaxCallers = 4096;

  std::array<Thread, kMaxThreads> threads;
  std::array<Caller, kMaxCallers> callers;  // The entry at kNoCaller is not used.
  uint32_t thread_count;
  uint32_t caller_count;
};

}  // namespace plateau::grammar
