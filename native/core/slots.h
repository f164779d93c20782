// The fixed set of sequences. Each comes with an arena, and gives both back at once.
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

  void release(SequenceId id) {
    model_.truncate(id, 0);
    arenas_[id].reset();
    taken_[id] = false;
  }

  // Read from the model, not from our accounts.
  int64_t kv_bytes_held(SequenceId id) const { return model_.cells_held(id) * model_.traits().cell_bytes; }

  size_t arena_bytes_used() const {
    size_t bytes = 0;
    for (const Arena& arena : arenas_) bytes += arena.used_bytes();
    return bytes;
  }

  Arena& arena(SequenceId id) { return arenas_[id]; }
  int size() const { return static_cast<int>(arenas_.size()); }

 private:
  Model& model_;
  std::vector<bool> taken_;
  std::vector<Arena> arenas_;
};

}  // namespace plateau
