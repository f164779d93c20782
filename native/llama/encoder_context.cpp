#include "llama/encoder_context.h"

#include <llama.h>

#include <algorithm>
#include <stdexcept>

#include "llama/backend.h"
#include "llama/internals/members.h"
#include "llama/internals/model_task.h"
#include "llama/internals/stepper.h"

namespace plateau {
namespace {

Shape shape_for(const Shape& wanted) {
  Shape shape = wanted;
  shape.step_tokens = std::max({std::min(wanted.step_tokens, wanted.kv_tokens), shape.context, shape.slots});
  shape.step_outputs = shape.slots;
  return shape;
}

}  // namespace

EncoderContext::EncoderContext(const Weights& weights, const Vocabulary& vocabulary, const Shape& wanted,
                               int threads, const std::atomic<bool>& abandoned)
    : Context(weights, vocabulary, shape_for(wanted), abandoned), outputs_(shape().step_tokens) {
  if (weights.adapter_bytes(weights.devices() - 1) > 0)
    throw std::runtime_error("An encoder takes no adapters.");
  llama_context_params params = llama_context_default_params();
  params.n_ctx = shape().step_tokens;
  params.embeddings = true;
  params.pooling_type = task_of(*weights.model()).head;
  params.attention_type = LLAMA_ATTENTION_TYPE_NON_CAUSAL;
  if (weights.on_cuda()) padding_.emplace(shape(), shape().step_tokens);
  start(params, threads, padding_ ? &*padding_ : nullptr);
  if (reads_kv_cache(context()))
    weights.refuse("its tokens see ahead, but it reads them through a KV cache.");
}

// The widest goes first, since it settles where each tensor lies, and a CUDA graph holds those addresses. A
// graph is captured in the second step of its width.
bool EncoderContext::rehearse_padded_widths() {
  if (!padding_) return true;
  const std::vector<int>& widths = padding_->widths.rungs();
  return std::all_of(widths.rbegin(), widths.rend(), [&](int width) {
    std::vector<StepToken> step(width);
    step.back().wants_logits = true;
    return decode(step, 0) && (!padding_->is_replayed(width) || decode(step, 0));
  });
}

void EncoderContext::rehearse() {
  // As many tokens and as many prompts as a step can have. Positions do not change its size.
  const int tokens = shape().step_tokens;
  std::vector<StepToken> step(tokens);
  for (int at = 0; at < tokens; ++at)
    step[at] = {0, 0, static_cast<SequenceId>(int64_t{at} * shape().slots / tokens), false};
  step.front().wants_logits = true;

  stepper().skip_repeats(weights().devices() == 1);
  bool ran =
      decode(step, 0) && touch_compute_buffers() && reserve_graph(context(), tokens, 1, tokens) != nullptr;
  stepper().skip_repeats(false);
  ran = ran && rehearse_padded_widths();
  note_working_bytes();
  if (!ran) throw std::runtime_error("The model failed in its rehearsal: " + take_logged_error());
}

bool EncoderContext::decode(std::span<const StepToken> tokens, int /*adapter*/) {
  // Should this step end the process, the reason that is given must be its own.
  take_logged_error();
  const bool encoded = stepper().encode_prompts(tokens);
  note_working_bytes();
  std::ranges::transform(tokens, outputs_.begin(), &StepToken::wants_logits);
  if (encoded) keep_vectors(std::span(outputs_).first(tokens.size()));
  return encoded;
}

}  // namespace plateau
