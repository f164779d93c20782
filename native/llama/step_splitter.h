// Splits a hybrid model's step for ggml's recurrent operations, which need as many tokens of each sequence.
//
// Each piece of a prompt is a part of its own. The sequences that have one token each then share the last
// part. Every part is a pass over the weights, and the next overwrites its outputs, so those are copied
// first.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/model.h"
#include "core/shape.h"
#include "cuda/padding.h"

namespace plateau {

class StepSplitter {
 public:
  class Runner {
   public:
    virtual bool run_part(std::span<const StepToken> part) = 0;
    // The logits, or the vector, of a token of the last part.
    virtual std::span<const float> output_in_part(int index) = 0;

   protected:
    ~Runner() = default;
  };

  static size_t bytes_for(const Shape& shape, int output_width);

  // With `padding`, parts come only in its widths. A piece of a prompt is cut to them, since padding would
  // move its state on. The last part is left for the runner to pad, to no more tokens than the states have
  // rows.
  StepSplitter(const Shape& shape, int output_width, const cuda::Padding* padding);

  bool run(std::span<const StepToken> tokens, Runner& runner);
  // Both take a token's index in the whole step. The runner still holds the outputs of the last part.
  std::span<const float> output(int index, Runner& runner) const;
  std::optional<int> place_in_last_part(int index) const;

 private:
  int round_down(int tokens) const;
  bool run_part(std::span<const StepToken> tokens, std::span<const int> indices, Runner& runner);

  const cuda::Padding* padding_;
  int state_rows_;
  // Indices in the step: of a piece's tokens, of the tokens that go one to a sequence, and of the last
  // part's, which rise.
  std::vector<int> piece_;
  std::vector<int> singles_;
  std::vector<int> last_part_;
  std::vector<StepToken> part_;
  std::vector<float> copies_;
  std::vector<std::span<const float>> outputs_;
};

}  // namespace plateau
