// Runs a context's steps with our parts in place of llama.cpp's. What it can replace depends on the model and
// the device:
//
//   The KV cache, by page tables       unless the model has a cache of its own kind
//   Attention, by a paged kernel       on a CPU that has our kernels, if they suit every layer;
//                                      otherwise llama.cpp's runs, with a mask written from the tables
//   Products, norms and rotations      on a CPU that has our kernels
#pragma once

#include <llama.h>

#include <cstdint>
#include <memory>

#include "core/shape.h"
#include "cpu/kernels.h"

struct ggml_cgraph;

namespace plateau {

class Stepper {
 public:
  // `kernels` is null where they do not run. The stepper must last until the context's last step.
  Stepper(llama_context& context, const Shape& shape, const CpuKernels* kernels, int threads);
  ~Stepper();

  bool decode(const llama_batch& batch);
  bool encode(const llama_batch& batch);
  // For the rehearsal: see RepeatSkipper.
  void skip_repeats(bool skips);

  bool has_page_tables() const;
  bool has_paged_attention() const;
  // Whether this graph gives a token the same bits in any step.
  bool is_batch_invariant(ggml_cgraph& graph) const;
  // Its tables and scratch.
  int64_t bytes() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace plateau
