// All that the engine knows of a model. native/llama/ implements it, and so does the simulation's fake.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "core/vocabulary.h"

namespace plateau {

using SequenceId = int32_t;

struct StepToken {
  Token token;
  int position;
  SequenceId sequence;
  bool wants_logits;
};

struct EncoderInput {
  std::span<const Token> prompt;
  // The sequences that will attend to it.
  std::span<const SequenceId> sequences;
};

struct ModelTraits {
  int adapters = 0;
  int64_t cell_bytes = 0;
  // Set for an encoder-decoder model: the token that its decoder starts from.
  std::optional<Token> decoder_start;
  // Whether a token's logits are the same bits, whatever else is in its step.
  bool batch_invariant = false;
};

class Model {
 public:
  virtual ~Model() = default;

  virtual const ModelTraits& traits() const = 0;
  virtual const Vocabulary& vocabulary() const = 0;

  // Replaces the last encoder output.
  virtual bool encode(std::span<const EncoderInput> inputs, int adapter) = 0;
  // Each token takes one cell. A failure may leave some of them taken.
  virtual bool decode(std::span<const StepToken> tokens, int adapter) = 0;
  // For a token of the last decode, by its index there. An embedding model gives a vector in their place.
  virtual std::span<const float> logits(int index) = 0;

  // `to` comes to hold the very cells that `from` holds in [begin, end).
  virtual void share(SequenceId from, SequenceId to, int begin, int end) = 0;
  // Lets go of the cells from `begin` on. A cell is free once no sequence holds it.
  virtual void truncate(SequenceId sequence, int begin) = 0;
  // The model's own count, which receipts and audits compare with ours.
  virtual int cells_held(SequenceId sequence) const = 0;
  virtual void clear() = 0;
  // Also writes zeros over every cell.
  virtual void erase() = 0;
  // What its steps work in, on all devices. The rehearsal should have made it as large as it gets.
  virtual int64_t buffer_bytes() const = 0;
};

}  // namespace plateau
