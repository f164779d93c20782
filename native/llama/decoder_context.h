// A decoder, with one unified KV pool. It may have an encoder before it, as T5 does.
#pragma once

#include <memory>
#include <optional>

#include "cuda/padding.h"
#include "llama/context.h"

namespace plateau {

class Batch;

class DecoderContext final : public Context {
 public:
  DecoderContext(const Weights& weights, const Vocabulary& vocabulary, const Shape& wanted, int threads,
                 const std::atomic<bool>& abandoned);
  ~DecoderContext() override;

  void rehearse() override;
  std::vector<Footprint> footprint() const override;

  bool encode(std::span<const EncoderInput> inputs, int adapter) override;
  bool decode(std::span<const StepToken> tokens, int adapter) override;
  std::span<const float> logits(int index) override;
  void share(SequenceId from, SequenceId to, int begin, int end) override;
  void truncate(SequenceId sequence, int begin) override;
  int cells_held(SequenceId sequence) const override;
  void clear() override;
  void erase() override;

 private:
  bool use_adapter(int adapter);
  bool reserve();
  bool rehearse_padded_sizes();

  int adapter_;
  // Set on CUDA, where steps are padded.
  std::optional<cuda::Padding> padding_;
  std::unique_ptr<Batch> batch_;
};

}  // namespace plateau
