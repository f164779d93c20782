// All that the engine knows of a model. native/llama/ implements it, and so does the simulation's fake.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <span>

#include "core/tower.h"
#include "core/vocabulary.h"

namespace plateau {

using SequenceId = int32_t;

// How a token's rotary position differs from its position in the sequence. Only images make it differ, under
// M-RoPE: all tokens of a grid have one time, and text goes on from the grid's far corner.
struct Rotary {
  // How far its time is behind its position.
  int lag = 0;
  // In a grid.
  int row = 0;
  int column = 0;
};

struct StepToken {
  Token token;
  int position;
  SequenceId sequence;
  bool wants_logits;
  // A hint that `likeliest` will be asked first, so a GPU need not send the logits unasked.
  bool expects_likeliest = false;
  Rotary rotary{};
  // For a placeholder: what the model reads in its place.
  const float* embedding = nullptr;
};

struct EncoderInput {
  std::span<const Token> prompt;
  // The sequences that will attend to it.
  std::span<const SequenceId> sequences;
};

struct ModelTraits {
  int adapters = 0;
  // 0 for a purely recurrent model, whose cells are counted but hold nothing.
  int64_t cell_bytes = 0;
  // Set for an encoder-decoder model: the token that its decoder starts from.
  std::optional<Token> decoder_start;
  // Whether a token's logits are the same bits, whatever else is in its step.
  bool batch_invariant = false;
  // Of one sequence, in a hybrid or recurrent model. Otherwise 0.
  int64_t state_bytes = 0;
};

inline bool is_finite(std::span<const float> vector) {
  return std::ranges::all_of(vector, [](float value) { return std::isfinite(value); });
}

class Model {
 public:
  virtual ~Model() = default;

  virtual const ModelTraits& traits() const = 0;
  virtual const Vocabulary& vocabulary() const = 0;
  // Null for a model that cannot see.
  virtual Tower* tower() { return nullptr; }

  // Replaces the last encoder output.
  virtual bool encode(std::span<const EncoderInput> inputs, int adapter) = 0;
  // Each token takes one cell, and moves its sequence's state on. A sequence's tokens are adjacent, and
  // follow the cells that it holds. A failure may leave some cells taken, and anything in those sequences'
  // states.
  virtual bool decode(std::span<const StepToken> tokens, int adapter) = 0;
  // For a token of the last decode, by its index there. An embedding model gives a vector in their place.
  virtual std::span<const float> logits(int index) = 0;
  // The token with the largest of those logits, if a GPU has found it. Never one from a tie, or beside a NaN.
  virtual std::optional<Token> likeliest(int /*index*/) { return std::nullopt; }

  // `to` comes to hold the very cells that `from` holds in [begin, end).
  virtual void share(SequenceId from, SequenceId to, int begin, int end) = 0;
  // Lets go of the cells from `begin` on. A cell is free once no sequence holds it.
  virtual void truncate(SequenceId sequence, int begin) = 0;
  // The model's own count, which receipts and audits compare with ours.
  virtual int cells_held(SequenceId sequence) const = 0;
  // Lets go of every cell.
  virtual void clear() = 0;
  // Also writes zeros over every cell and every state.
  virtual void erase() = 0;

  // A recurrent layer keeps no cells. It folds a sequence's tokens into a state of fixed size, which starts
  // as zeros and cannot be rewound. `share`, `truncate` and `clear` leave states alone, so the engine pairs
  // them with these. None of them disturbs the last step's logits.
  virtual void copy_state(SequenceId /*from*/, SequenceId /*to*/) {}
  // Writes zeros, since a product with 0 would keep a NaN.
  virtual void zero_state(SequenceId /*sequence*/) {}
  // Read back from the state itself, for receipts and audits.
  virtual bool state_is_zero(SequenceId /*sequence*/) const { return true; }

  // What its steps work in, on all devices. The rehearsal should have made it as large as it gets.
  virtual int64_t buffer_bytes() const = 0;
};

}  // namespace plateau
