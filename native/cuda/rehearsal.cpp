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

// With as few real tokens as reach each width, so that the span is the least that the width can meet.
bool decode_each_width(Model& model, const Padding& padding, int adapter, bool captures) {
  std::vector<StepToken> step;
  int narrower = 0;
  for (const int width : padding.widths.rungs()) {
    for (int at = static_cast<int>(step.size()); at <= narrower; ++at)
      step.push_back({0, at, kSequence, at < padding.most_outputs});
    for (int turns = captures && padding.is_replayed(width) ? 2 : 1; turns > 0; --turns) {
      if (!model.decode(step, adapter) || model.logits(0).empty()) return false;
      model.clear();
    }
    narrower = width;
  }
  return true;
}

}  // namespace

// The span bears on attention alone, the encoder's width on cross-attention, and the adapter on products. So
// each is paired with every width, but they need not be paired with each other.
bool rehearse_sizes(Model& model, const Padding& padding, const std::function<void(int)>& set_least_span) {
  const bool has_encoder = model.traits().decoder_start.has_value();
  if (has_encoder && !encode(model, 1, kNoAdapter)) return false;
  if (set_least_span) {
    for (const int span : padding.spans.rungs()) {
      set_least_span(span);
      if (!decode_each_width(model, padding, kNoAdapter, false)) return false;
    }
    set_least_span(0);
  }
  for (int adapter = model.traits().adapters - 1; adapter >= kNoAdapter; --adapter) {
    for (const int width : has_encoder ? padding.encoder_widths.rungs() : std::vector{0}) {
      if (has_encoder && !encode(model, width, adapter)) return false;
      if (!decode_each_width(model, padding, adapter, true)) return false;
    }
  }
  return true;
}

}  // namespace plateau::cuda
