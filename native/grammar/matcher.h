// Runs a grammar from one position. Each set of threads that it meets becomes a numbered state, and each step
// between states is remembered, so a walk over the vocabulary costs about one table lookup per byte.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "grammar/position.h"
#include "grammar/program.h"
#include "grammar/thread_table.h"

namespace plateau::grammar {

using State = uint16_t;
inline constexpr State kDead = 0;

// One matcher serves all sequences in turn. Its room is fixed, and it keeps nothing from one call to the
// next.
class Matcher {
 public:
  // The budget of one call, in threads moved and slots looked at.
  static constexpr uint64_t kMaxWork = 2'000'000;

  // Starts a call, with a fresh work budget. `position` must not change while its states are in use.
  State begin(Program program, const Position& position);
  // Forgets all states to make room, and gives the position's state again. The budget runs on.
  State rewind();
  // Whether to rewind before many more steps.
  bool crowded() const;
  // Whether room or budget ran out during this call. New steps then lead to kDead.
  bool exhausted() const { return out_of_room_ || work_ > kMaxWork; }
  // What this call has used of its budget.
  uint64_t work() const { return work_; }

  bool remembers(State state, uint8_t byte) const { return steps_[step_index(state, byte)] != kUnknown; }
  State after_byte(State state, uint8_t byte) {
    const State next = steps_[step_index(state, byte)];
    return next == kUnknown ? learn_step(state, byte) : next;
  }
  State after_control(State state, Token token);

  bool complete(State state) const { return states_.items[state].complete; }
  // The threads that wait for a byte or a token.
  std::span<const Thread> readers(State state) const { return states_.items[state].readers; }

  // Keeps `state` and the callers that it can reach.
  void save(State state, Position& position);

  size_t bytes() const;

 private:
  static constexpr size_t kMaxStates = 1024;
  static constexpr size_t kMaxThreads = 65536;
  static constexpr size_t kMaxPending = 8192;
  static constexpr size_t kMaxCallers = 32768;
  static constexpr State kUnknown = 0xFFFF;

  // A stack that never grows its storage.
  template <typename T>
  struct Pool {
    explicit Pool(size_t capacity) : items(capacity) {}
    std::span<const T> from(size_t start) const { return std::span(items).subspan(start, size - start); }

    std::vector<T> items;
    uint32_t size = 0;
  };

  struct Threads {
    // As they stand before any fork or call. Calls make new callers, so only seeds tell equal states apart.
    std::span<const Thread> seeds;
    std::span<const Thread> readers;
    bool complete;
  };

  enum class Until : uint8_t { kSeeds, kReaders };

  static size_t step_index(State state, uint8_t byte) { return (size_t{state} << 8U) | byte; }

  template <typename T>
  void push(Pool<T>& pool, const T& item);
  State learn_step(State state, uint8_t byte);
  State state_of_pending();
  bool run_pending(Until until);
  void call(const Thread& thread, uint32_t rule);
  void resume(uint32_t callers);

  Program program_;
  const Position* position_ = nullptr;
  uint64_t work_ = 0;
  bool out_of_room_ = false;

  Pool<Threads> states_{kMaxStates};
  std::vector<uint32_t> seed_hashes_ = std::vector<uint32_t>(kMaxStates);
  std::vector<State> steps_ = std::vector<State>(kMaxStates * 256);
  Pool<Thread> threads_{kMaxThreads};
  Pool<Thread> pending_{kMaxPending};
  Pool<Caller> callers_{kMaxCallers};
  ThreadTable seen_;
};

}  // namespace plateau::grammar
