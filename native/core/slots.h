// The fixed set of sequences. Each comes with an arena, and on a hybrid model with a state. A release resets
// them all at once, and reads back what is left.
#pragma once

#include <algorithm>
#include <vector>

#include "core/arena.h"
#include "core/check.h"
#include "core/model.h"

namespace plateau {

class Slots {
 public:
  Slots(int count, size_t arena_bytes, Model& model) : model_(model), taken_(count) {
    arenas_.reserve(count);
    for (int id = 0; id < count; ++id) arenas_.emplace_back(arena_bytes);
  }

  SequenceId first_free() const {
    const auto free = std::find(taken_.begin(), taken_.end(), false);
    check(free != taken_.end(), "a slot is taken only when one is free");
    return static_cast<SequenceId>(free - taken_.begin());
  }

  SequenceId take() {
    const SequenceId id = first_free();
    taken_[id] = true;
    return id;
  }

  // Gives the bytes that the sequence still holds, by the model's own count and not by our accounts.
  int64_t release(SequenceId id) {
    model_.truncate(id, 0);
    model_.zero_state(id);
    arenas_[id].reset();
    taken_[id] = false;
    const int cells = model_.cells_held(id);
    const bool holds_state = !model_.state_is_zero(id);
    leaking_ |= cells > 0 || holds_state;
    return cells * model_.traits().cell_bytes + (holds_state ? model_.traits().state_bytes : 0);
  }

  // Freed cells may hold NaN. llama.cpp's attention multiplies even the cells that it masks, so they must be
  // erased.
  void taint() { tainted_ = true; }
  // No sequence may then be taken until all have been released and `audit` has run.
  bool must_drain() const { return leaking_ || tainted_; }

  // Once all are free: clears the model whole, and says whether every release had left nothing behind.
  bool audit() {
    for (SequenceId id = 0; id < size(); ++id) leaking_ |= model_.cells_held(id) > 0;
    const bool passed = !leaking_;
    if (must_drain())
      model_.erase();
    else
      model_.clear();
    leaking_ = tainted_ = false;
    return passed;
  }

  size_t arena_bytes_used() const {
    size_t bytes = 0;
    for (const Arena& arena : arenas_) bytes += arena.used_bytes();
    return bytes;
  }

  Arena& arena(SequenceId id) { return arenas_[id]; }
  int size() const { return static_cast<int>(arenas_.size()); }
  int taken() const { return static_cast<int>(std::count(taken_.begin(), taken_.end(), true)); }
  int free() const { return size() - taken(); }

 private:
  Model& model_;
  std::vector<bool> taken_;
  std::vector<Arena> arenas_;
  // A release left something behind.
  bool leaking_ = false;
  bool tainted_ = false;
};

}  // namespace plateau
