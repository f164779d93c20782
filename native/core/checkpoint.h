// How a job's probes rewind a state, which cannot be undone: a spare sequence keeps a copy of the state at
// one position, and the job goes back to that copy and runs its tokens again from there.
#pragma once

#include <algorithm>

#include "core/model.h"

namespace plateau {

class Checkpoint {
 public:
  Checkpoint(SequenceId id, int position) : id_(id), position_(position) {}

  SequenceId id() const { return id_; }
  int position() const { return position_; }

  // The copy that it holds is no longer wanted. The next is to be made at `position`.
  void move_to(int position) {
    position_ = position;
    is_saved_ = false;
  }

  // Where a piece that would run to `end` has to stop, so that the copy can be made.
  int limit(int end) const { return is_saved_ ? end : std::min(end, position_); }

  // Makes the copy, if the sequence has just come to the position.
  void save_if_reached(SequenceId from, Model& model) {
    if (is_saved_ || model.cells_held(from) != position_) return;
    model.copy_state(from, id_);
    is_saved_ = true;
  }

 private:
  SequenceId id_;
  int position_;
  bool is_saved_ = false;
};

}  // namespace plateau
