#include "cuda/rehearsal.h"

#include <vector>

#include "core/request.h"

namespace plateau::cuda {
namespace {

constexpr SequenceId kSequence = 0;

bool encode(Model& model, int width, int adapter) {
  const std::vector<Token> prompt(width);
  const EncoderInput input{prompt, {&kSequence, 1}};
  return model.encode({&input, 1}, adapter);
}

bool decode(Model& model, std::span<const StepToken> step, int adapter, int turns) {
  for (; turns > 0; --turns) {
    if (!model.decode(step, adapter) || model.logits(0).empty()) return false;
    model.clear();
  }
  return true;
}

std::vector<StepToken> prompt_of(int tokens, const Padding& padding) {
  std::vector<StepToken> step(tokens);
  for (int at = 0; at < tokens; ++at) step[at] = {0, at, kSequence, at < padding.most_outputs};
  return step;
}

std::vector<StepToken> token_of_each(int sequences) {
  std::vector<StepToken> step(sequences);
  for (SequenceId id = 0; id < sequences; ++id) step[id] = {0, 0, id, true};
  return step;
}

// With as few real tokens as reach each width, so that the span is the least that the width can meet. A
// hybrid has two kinds of each width (llama/step_splitter.h): a piece of one prompt, and a token of each
// sequence.
bool decode_each_width(Model& model, const Padding& padding, int sequences, int adapter, bool captures) {
  int least = 1;
  for (const int width : padding.widths.rungs()) {
    const int turns = captures && padding.is_replayed(width) ? 2 : 1;
    const bool ran = model.traits().state_bytes == 0
                         ? decode(model, prompt_of(least, padding), adapter, turns)
                         : decode(model, prompt_of(width, padding), adapter, 1) &&
                               (least > sequences || decode(model, token_of_each(least), adapter, turns));
    if (!ran) return false;
    least = width + 1;
  }
  return true;
}

}  // namespace

// The span bears on attention alone, the encoder's width on cross-attention, and the adapter on products. So
// each is paired with every width, but they need not be paired with each other.
bool rehearse_sizes(Model& model, const Padding& padding, int sequences,
                    const std::function<void(int)>& set_least_span) {
  const bool has_encoder = model.traits().decoder_start.has_value();
  if (has_encoder && !encode(model, 1, kNoAdapter)) return false;
  if (set_least_span) {
    for (const int span : padding.spans.rungs()) {
      set_least_span(span);
      if (!decode_each_width(model, padding, sequences, kNoAdapter, false)) return false;
    }
    set_least_span(0);
  }
  for (int adapter = model.traits().adapters - 1; adapter >= kNoAdapter; --adapter) {
    for (const int width : has_encoder ? padding.encoder_widths.rungs() : std::vector{0}) {
      if (has_encoder && !encode(model, width, adapter)) return false;
      if (!decode_each_width(model, padding, sequences, adapter, true)) return false;
    }
  }
  return true;
}

}  // namespace plateau::cuda
