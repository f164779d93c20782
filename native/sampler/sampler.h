// Draws and scores tokens. Its rows of scratch serve one sequence at a time, and keep nothing between calls.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/constraint.h"
#include "sampler/random.h"
#include "sampler/row.h"
#include "sampler/sampling.h"
#include "sampler/scores.h"

namespace plateau {

// What the penalties look at.
struct History {
  std::span<const Token> prompt;
  std::span<const Token> answer;
};

class Sampler {
 public:
  explicit Sampler(size_t vocabulary_size, const Kernels& kernels = *supported_kernels()[0]);
  static size_t bytes_for(size_t vocabulary_size);

  // Nothing, if no token is possible or a logit is NaN. `constraint` may be null, and is not called, so this
  // may run on any thread. With one, the token is only a proposal for `constrain`.
  std::optional<Token> draw(std::span<const float> logits, const Sampling& sampling, History history,
                            const Constraint* constraint, Random& random);
  // Keeps the proposal if the constraint allows it, and otherwise draws from the tokens that it does allow.
  std::optional<Token> constrain(std::optional<Token> proposal, std::span<const float> logits,
                                 const Sampling& sampling, History history, Constraint& constraint,
                                 Random& random);

  // Fills one row with the raw log-probabilities of `token` and of the likeliest tokens. False if the
  // logits give no distribution.
  bool score(std::span<const float> logits, Token token, const Scores& row);
  // The raw log-probability of each of the tokens. False as for `score`.
  bool score_each(std::span<const float> logits, std::span<const Token> tokens, std::span<float> logprobs);
  bool has_nan(std::span<const float> logits);

  // For a beam search: each token's log-probability after the penalties and the temperature, or minus
  // infinity where it is cut. The caller may change them, and then ask for the `top`.
  std::span<float> beam_logprobs(std::span<const float> logits, const Sampling& sampling, History history);
  std::span<const Candidate> top(std::span<const float> values, size_t count);

 private:
  std::span<float> copy_of(std::span<const float> logits);
  std::span<const float> adjusted(std::span<const float> logits, const Sampling& sampling, History history);
  void adjust(std::span<float> logits, const Sampling& sampling, History history);
  std::optional<Token> choose(std::span<const float> logits, const Sampling& sampling, Random& random);
  float top_k_floor(const Sampling& sampling);
  float log_normalizer(std::span<const float> logits);

  Row row_;
  std::vector<float> adjusted_;
  // All zero between calls.
  std::vector<int32_t> counts_;
};

}  // namespace plateau
