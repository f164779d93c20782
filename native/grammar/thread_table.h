// A fixed hash table from threads to numbers, which is emptied in one move.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "grammar/position.h"

namespace plateau::grammar {

class ThreadTable {
 public:
  void clear() {
    size_ = 0;
    if (++generation_ != 0) return;
    std::fill(slots_.begin(), slots_.end(), Slot{});
    generation_ = 1;
  }

  // Past this, lookups slow down. There is room for as many again, so a user may check now and then.
  bool full() const { return size_ >= kSlots / 2; }

  // The number kept for `thread`, which starts at 0. Each slot looked at adds to `work`.
  uint32_t& at(const Thread& thread, uint64_t& work) {
    for (uint32_t index = thread.hash() >> (32 - kSlotBits);; index = (index + 1) % kSlots) {
      ++work;
      Slot& slot = slots_[index];
      if (slot.generation != generation_) {
        slot = {thread, 0, generation_};
        ++size_;
      }
      if (slot.thread == thread) return slot.value;
    }
  }

  static size_t bytes() { return kSlots * sizeof(Slot); }

 private:
  static constexpr uint32_t kSlotBits = 15;
  static constexpr uint32_t kSlots = 1U << kSlotBits;

  struct Slot {
    Thread thread;
    uint32_t value;
    uint32_t generation;
  };

  std::vector<Slot> slots_ = std::vector<Slot>(kSlots);
  uint32_t generation_ = 1;
  uint32_t size_ = 0;
};

}  // namespace plateau::grammar
