// One step of an encoder: whole prompts side by side, and padding on CUDA alone. It goes round llama_encode,
// which would allocate logits for every token though an encoder has none, and which gives all tokens one
// type.
#pragma once

#include <llama-batch.h>

#include <span>
#include <vector>

#include "core/model.h"
#include "core/shape.h"
#include "cpu/kernels.h"
#include "cuda/padding.h"
#include "kv/step_layout.h"

struct llama_context;

namespace plateau {

class EncoderStep {
 public:
  // With `padding`, a step has one of its widths and always the most prompts, so that its graph has few
  // sizes.
  EncoderStep(llama_context& context, const Shape& shape, const CpuKernels* kernels,
              const cuda::Padding* padding);
  size_t bytes() const;

  // Each prompt's tokens lie together, from position 0.
  void lay_out(std::span<const StepToken> tokens);
  int width() const { return static_cast<int>(step_.n_tokens); }
  bool run();
  // After `run`: puts a NaN in the vector of each prompt that has one in any token's last state. Vulkan's
  // attention clamps a NaN to a number, so a first token's state can be wrong and not show it.
  void mark_spoiled_prompts(const ggml_tensor& states, std::span<float> vectors);
  // For our attention. A token's cell is its index in the step.
  std::span<const TokenRun> runs() const { return runs_; }

 private:
  void pad(const cuda::Padding& padding);
  void embed_with_types();
  void read_row(const ggml_tensor& table, int row, std::span<float> values);

  llama_context& context_;
  // Null where ggml's run.
  const CpuKernels* kernels_;
  const cuda::Padding* padding_;
  // Of the last step, without its padding.
  int token_count_ = 0;
  int prompt_count_ = 0;
  std::vector<llama_token> tokens_;
  std::vector<llama_pos> positions_;
  // For each token, the number of its prompt.
  std::vector<llama_seq_id*> prompts_;
  std::vector<int32_t> ones_;
  std::vector<int8_t> outputs_;
  // 0, 1, 2 and so on: cells, and the prompts' numbers.
  std::vector<int32_t> indexes_;
  std::vector<TokenRun> runs_;
  // Of each token's last state. A norm comes last, so one value shows a NaN anywhere in the state.
  std::vector<float> first_values_;
  // Only for a cross-encoder with token types: the second type's embedding less the first's, and the inputs.
  std::vector<float> second_type_;
  std::vector<float> embeddings_;
  std::vector<float> stored_row_;
  llama_ubatch step_{};
};

}  // namespace plateau
