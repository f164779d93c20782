// An encoder such as BERT. A step takes whole prompts and keeps nothing of them, so there is no KV pool.
#pragma once

#include <optional>

#include "cuda/padding.h"
#include "llama/context.h"

namespace plateau {

class EncoderContext final : public Context {
 public:
  EncoderContext(const Weights& weights, const Vocabulary& vocabulary, const Shape& wanted, int threads,
                 const std::atomic<bool>& abandoned);

  void rehearse() override;

  // The last token of each prompt asks for logits, and gets the prompt's vector.
  bool decode(std::span<const StepToken> tokens, int adapter) override;
  std::span<const float> logits(int index) override { return vector_of(index); }

  bool encode(std::span<const EncoderInput> /*inputs*/, int /*adapter*/) override { return false; }
  void share(SequenceId /*from*/, SequenceId /*to*/, int /*begin*/, int /*end*/) override {}
  void truncate(SequenceId /*sequence*/, int /*begin*/) override {}
  int cells_held(SequenceId /*sequence*/) const override { return 0; }
  void clear() override {}
  void erase() override {}

 private:
  bool rehearse_padded_widths();

  // Set on CUDA, where steps are padded.
  std::optional<cuda::Padding> padding_;
  std::vector<int8_t> outputs_;
};

}  // namespace plateau
