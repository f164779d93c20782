// Moves all threads of a grammar in step, one symbol at a time, with no recursion and no allocation.
#include "grammar/matcher.h"

#include <algorithm>
#include <utility>

namespace plateau::grammar {
namespace {

// Keys for what else the table of seen threads records. No thread runs the version word, at 0.
Thread call_of(uint32_t rule) { return {0, rule, kNoCaller}; }
Thread return_to(uint32_t callers) { return {0, 0, callers}; }

}  // namespace

template <typename T>
void Matcher::push(Pool<T>& pool, const T& item) {
  if (pool.size < pool.items.size()) {
    pool.items[pool.size++] = item;
  } else {
    out_of_room_ = true;
  }
}

size_t Matcher::bytes() const {
  const auto size = [](const auto& items) { return std::span(items).size_bytes(); };
  return size(states_.items) + size(seed_hashes_) + size(steps_) + size(threads_.items) +
         size(pending_.items) + size(callers_.items) + ThreadTable::bytes();
}

State Matcher::begin(Program program, const Position& position) {
  program_ = program;
  position_ = &position;
  work_ = 0;
  out_of_room_ = false;
  return rewind();
}

State Matcher::rewind() {
  states_.size = kDead + 1;
  threads_.size = 0;
  pending_.size = position_->thread_count;
  std::copy_n(position_->threads.begin(), pending_.size, pending_.items.begin());
  callers_.size = position_->caller_count;
  std::copy_n(position_->callers.begin(), callers_.size, callers_.items.begin());
  work_ += callers_.size;
  return state_of_pending();
}

bool Matcher::crowded() const {
  return states_.size > kMaxStates * 3 / 4 || threads_.size > kMaxThreads * 3 / 4 ||
         callers_.size > kMaxCallers * 3 / 4;
}

// The bytes around this one that the same threads read lead to the same state, so one step teaches them all.
State Matcher::learn_step(State state, uint8_t byte) {
  if (exhausted()) return kDead;
  pending_.size = 0;
  work_ += readers(state).size();
  int low = 0;
  int high = UINT8_MAX;
  for (const Thread& thread : readers(state)) {
    const Instruction wanted = program_[thread.pc];
    if (wanted.op() != Op::kByte) continue;
    if (wanted.high() < byte) {
      low = std::max(low, wanted.high() + 1);
    } else if (wanted.low() > byte) {
      high = std::min(high, wanted.low() - 1);
    } else {
      low = std::max<int>(low, wanted.low());
      high = std::min<int>(high, wanted.high());
      push(pending_, {thread.pc + 1, thread.count, thread.callers});
    }
  }
  const State next = state_of_pending();
  std::fill_n(&steps_[step_index(state, low)], high - low + 1, next);
  return next;
}

State Matcher::after_control(State state, Token token) {
  pending_.size = 0;
  work_ += readers(state).size();
  for (const Thread& thread : readers(state)) {
    const Instruction wanted = program_[thread.pc];
    if (wanted.op() != Op::kToken || wanted.operand() != static_cast<uint32_t>(token)) continue;
    push(pending_, {thread.pc + 1, thread.count, thread.callers});
  }
  return state_of_pending();
}

State Matcher::state_of_pending() {
  const uint32_t first_seed = threads_.size;
  run_pending(Until::kSeeds);
  const std::span<const Thread> seeds = threads_.from(first_seed);
  if (seeds.empty() || exhausted()) return kDead;

  uint32_t hash = 0;
  for (const Thread& seed : seeds) hash = (hash * 31) + seed.hash();
  work_ += states_.size / 32;
  for (uint32_t known = states_.size - 1; known != kDead; --known) {
    if (seed_hashes_[known] != hash) continue;
    const std::span<const Thread> others = states_.items[known].seeds;
    work_ += seeds.size();
    if (!std::equal(seeds.begin(), seeds.end(), others.begin(), others.end())) continue;
    threads_.size = first_seed;
    return static_cast<State>(known);
  }

  const uint32_t first_reader = threads_.size;
  for (const Thread& seed : seeds) push(pending_, seed);
  const bool complete = run_pending(Until::kReaders);
  if (!complete && threads_.size == first_reader) {
    threads_.size = first_seed;
    return kDead;
  }
  const auto state = static_cast<State>(states_.size);
  push(states_, {seeds, threads_.from(first_reader), complete});
  if (exhausted()) return kDead;
  seed_hashes_[state] = hash;
  std::fill_n(&steps_[step_index(state, 0)], 256, kUnknown);
  return state;
}

// Moves the pending threads on without reading, and adds them to `threads_` where they stop. Returns whether
// one of them completed the text.
bool Matcher::run_pending(Until until) {
  bool complete = false;
  seen_.clear();
  while (pending_.size > 0 && !exhausted()) {
    const Thread thread = pending_.items[--pending_.size];
    if (seen_.full()) out_of_room_ = true;
    if (std::exchange(seen_.at(thread, work_), 1) != 0) continue;

    const Op op = program_[thread.pc].op();
    const uint32_t operand = program_[thread.pc].operand();
    const bool completes = op == Op::kReturn && thread.callers == kNoCaller;
    if (until == Until::kSeeds && (op == Op::kFork || op == Op::kCall || completes)) {
      push(threads_, thread);
      continue;
    }
    const Thread next{thread.pc + 1, thread.count, thread.callers};
    switch (op) {
      case Op::kByte:
      case Op::kToken:
        push(threads_, thread);
        break;
      case Op::kFork:
        push(pending_, next);
        [[fallthrough]];
      case Op::kJump:
        push(pending_, {operand, thread.count, thread.callers});
        break;
      case Op::kCall:
        call(next, operand);
        break;
      case Op::kReturn:
        complete |= completes;
        if (!completes) resume(thread.callers);
        break;
      case Op::kCount:
        push(pending_, {next.pc, thread.count + 1, thread.callers});
        break;
      case Op::kAtLeast:
        if (thread.count >= operand) push(pending_, next);
        break;
      case Op::kAtMost:
        if (thread.count <= operand) push(pending_, next);
        break;
    }
  }
  return complete;
}

void Matcher::call(const Thread& thread, uint32_t rule) {
  const uint32_t added = callers_.size;
  push(callers_, {thread, kNoCaller});
  if (out_of_room_) return;
  uint32_t& first = seen_.at(call_of(rule), work_);
  if (first == kNoCaller) {
    first = added;
    push(pending_, {rule, 0, added});
    return;
  }
  // The rule is running already, so this also ends a left recursion. If it matched no text, it has returned.
  callers_.items[added].next = std::exchange(callers_.items[first].next, added);
  if (seen_.at(return_to(first), work_) != 0) push(pending_, thread);
}

void Matcher::resume(uint32_t callers) {
  if (std::exchange(seen_.at(return_to(callers), work_), 1) != 0) return;
  for (uint32_t index = callers; index != kNoCaller; index = callers_.items[index].next) {
    push(pending_, callers_.items[index].resume);
  }
}

// A copying collector. The callers that have been copied are also its queue of those to look into.
void Matcher::save(State state, Position& position) {
  const std::span<const Thread> seeds = states_.items[state].seeds;
  if (seeds.size() > Position::kMaxThreads) out_of_room_ = true;
  position.thread_count = 0;
  position.caller_count = kNoCaller + 1;
  if (exhausted()) return;

  seen_.clear();
  const auto keep = [&](uint32_t& index) {
    if (index == kNoCaller || out_of_room_) return;
    uint32_t& copy = seen_.at(return_to(index), work_);
    if (copy == kNoCaller) {
      out_of_room_ = position.caller_count == Position::kMaxCallers;
      if (out_of_room_) return;
      copy = position.caller_count++;
      position.callers[copy] = callers_.items[index];
    }
    index = copy;
  };
  for (Thread seed : seeds) {
    keep(seed.callers);
    position.threads[position.thread_count++] = seed;
  }
  for (uint32_t index = kNoCaller + 1; index < position.caller_count; ++index) {
    keep(position.callers[index].resume.callers);
    keep(position.callers[index].next);
  }
  if (out_of_room_) position.thread_count = 0;
}

}  // namespace plateau::grammar
