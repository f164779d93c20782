#include "llama/internals/encoder_step.h"

#include <llama-context.h>
#include <llama-model.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "llama/internals/members.h"
#include "llama/internals/panel_buffer.h"

namespace plateau {

EncoderStep::EncoderStep(llama_context& context, const Shape& shape, const CpuKernels* kernels,
                         const cuda::Padding* padding)
    : context_(context),
      kernels_(kernels),
      padding_(padding),
      tokens_(shape.step_tokens),
      positions_(shape.step_tokens),
      prompts_(shape.step_tokens),
      ones_(shape.step_tokens, 1),
      outputs_(shape.step_tokens, 1),
      indexes_(shape.step_tokens + 1),
      runs_(shape.step_tokens),
      first_values_(shape.step_tokens) {
  std::iota(indexes_.begin(), indexes_.end(), 0);
  const llama_model& model = context.get_model();
  const ggml_tensor* types = model.type_embd;
  if (context.pooling_type() != LLAMA_POOLING_TYPE_RANK || types == nullptr || types->ne[1] < 2) return;
  second_type_.resize(types->ne[0]);
  stored_row_.resize(types->ne[0]);
  embeddings_.resize(shape.step_tokens * second_type_.size());
  if (model.no_alloc()) return;
  read_row(*types, 0, embeddings_);
  read_row(*types, 1, second_type_);
  std::ranges::transform(second_type_, embeddings_, second_type_.begin(), std::minus());
}

// The table may be on any device, and of any type.
void EncoderStep::read_row(const ggml_tensor& table, int row, std::span<float> values) {
  if (const auto panels = panels_of(&table)) return kernels_->read_row(*panels, row, values.data());
  const bool is_float = table.type == GGML_TYPE_F32;
  ggml_backend_tensor_get(&table, is_float ? values.data() : stored_row_.data(), row * table.nb[1],
                          table.nb[1]);
  if (!is_float) ggml_get_type_traits(table.type)->to_float(stored_row_.data(), values.data(), table.ne[0]);
}

size_t EncoderStep::bytes() const {
  constexpr size_t kTokenBytes =
      4 * sizeof(int32_t) + sizeof(void*) + sizeof(int8_t) + sizeof(TokenRun) + sizeof(float);
  return tokens_.size() * kTokenBytes + (2 * second_type_.size() + embeddings_.size()) * sizeof(float);
}

void EncoderStep::lay_out(std::span<const StepToken> tokens) {
  const int count = static_cast<int>(tokens.size());
  int prompts = 0;
  runs_.clear();
  for (int begin = 0, end = 0; begin < count; begin = end, ++prompts) {
    for (; end < count && tokens[end].sequence == tokens[begin].sequence; ++end) {
      tokens_[end] = tokens[end].token;
      positions_[end] = tokens[end].position;
      prompts_[end] = &indexes_[prompts];
    }
    for (int at = begin; at < end; at += TokenRun::kMostEncoderTokens)
      runs_.push_back(
          {&indexes_[begin], at, at - begin, std::min(TokenRun::kMostEncoderTokens, end - at), end - begin});
  }
  step_.n_tokens = step_.n_seqs = token_count_ = count;
  step_.n_seq_tokens = step_.n_pos = 1;
  step_.n_seqs_unq = prompt_count_ = prompts;
  if (padding_ != nullptr) pad(*padding_);
  step_.token = tokens_.data();
  step_.pos = positions_.data();
  step_.n_seq_id = ones_.data();
  step_.seq_id = prompts_.data();
  step_.seq_id_unq = step_.seq_idx = indexes_.data();
  step_.output = outputs_.data();
  if (!second_type_.empty()) embed_with_types();
}

// The padding is one more prompt, which no other sees. It repeats a real token, so it brings no NaN of its
// own. The prompts after it have no tokens, and nobody reads their vectors.
void EncoderStep::pad(const cuda::Padding& padding) {
  const int width = padding.widths.round_up(token_count_);
  for (int at = token_count_; at < width; ++at) {
    tokens_[at] = tokens_[0];
    positions_[at] = 0;
    prompts_[at] = &indexes_[prompt_count_];
  }
  step_.n_tokens = step_.n_seqs = width;
  step_.n_seqs_unq = padding.most_outputs + 1;
}

// The graph adds the first type to every token. Those after a prompt's first separator are of the second.
void EncoderStep::embed_with_types() {
  const llama_model& model = context_.get_model();
  bool is_second = false;
  for (size_t at = 0; at < step_.n_tokens; ++at) {
    is_second = positions_[at] > 0 && (is_second || tokens_[at - 1] == model.vocab.token_sep());
    const auto row = std::span(embeddings_).subspan(at * second_type_.size(), second_type_.size());
    read_row(*model.tok_embd, tokens_[at], row);
    if (is_second) std::ranges::transform(row, second_type_, row.begin(), std::plus());
  }
  step_.token = nullptr;
  step_.embd = embeddings_.data();
}

bool EncoderStep::run() {
  set_output_count(context_, step_.n_tokens);
  ggml_status status = GGML_STATUS_SUCCESS;
  return context_.process_ubatch(step_, LLM_GRAPH_TYPE_ENCODER, nullptr, status) != nullptr;
}

void EncoderStep::mark_spoiled_prompts(const ggml_tensor& states, std::span<float> vectors) {
  ggml_backend_tensor_get_2d(&states, first_values_.data(), 0, sizeof(float), token_count_, states.nb[1],
                             sizeof(float));
  const size_t width = vectors.size() / prompt_count_;
  for (int at = 0; at < token_count_; ++at) {
    if (!std::isfinite(first_values_[at])) vectors[*prompts_[at] * width] = NAN;
  }
}

}  // namespace plateau
