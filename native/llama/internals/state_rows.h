// The states of a hybrid or recurrent model. llama.cpp keeps their tensors, with a row for each sequence in
// each. A sequence's row is its id, and llama.cpp's own record of who has which row stays empty.
#pragma once

#include <ggml-backend.h>

#include <cstdint>
#include <span>
#include <vector>

#include "core/model.h"
#include "kv/step_layout.h"
#include "llama/internals/state_graph.h"

class llama_memory_recurrent;
struct llama_ubatch;

namespace plateau {

class StateRows {
 public:
  StateRows(llama_memory_recurrent& memory, StateUpdate update);

  StateUpdate update() const { return update_; }
  // Of one sequence, on all devices.
  int64_t row_bytes() const;
  // Of all rows in one kind of buffer. Also right for a model that has no tensor data.
  int64_t bytes_in(ggml_backend_buffer_type_t type) const;
  // The most sequences that a graph can see in a step.
  int most_sequences() const;

  // Tells llama.cpp which rows the next graph reads, and how its tokens divide between them. A step that is
  // updated in place looks like one sequence, whatever it holds.
  void lay_out(llama_ubatch& step, std::span<const TokenRun> runs);
  void lay_out_widest();

  // No step may be running on any device.
  void copy(SequenceId from, SequenceId to);
  void zero(SequenceId id);
  // On a GPU, it reads back only the start of the row in each tensor.
  bool is_zero(SequenceId id) const;

 private:
  llama_memory_recurrent& memory_;
  StateUpdate update_;
  std::vector<ggml_tensor*> tensors_;
};

}  // namespace plateau
