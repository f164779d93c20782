// A job's sampling settings. They apply in the order given, which is that of transformers.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "core/vocabulary.h"

namespace plateau {

struct Sampling {
  std::vector<std::pair<Token, float>> logit_bias;
  // These cannot be drawn until the answer has `min_tokens`.
  std::vector<Token> ending_tokens;
  int min_tokens = 0;
  // Over the prompt and the answer.
  float repetition_penalty = 1;
  // Over the answer alone.
  float presence_penalty = 0;
  float frequency_penalty = 0;
  float temperature = 0;
  // 0 keeps every token. Each of the three cuts keeps the tokens that tie at its edge.
  int top_k = 0;
  float top_p = 1;
  float min_p = 0;
  uint64_t seed = 0;
  bool ignore_eos = false;

  // Dividing by a smaller temperature would only overflow.
  bool greedy() const { return temperature < 1e-5F; }
  bool must_go_on(size_t answer_tokens) const { return std::cmp_less(answer_tokens, min_tokens); }
  bool cuts() const { return top_k > 0 || top_p < 1 || min_p > 0; }
  bool penalizes() const {
    return repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0;
  }
  // Whether any logit changes before the draw.
  bool adjusts(size_t answer_tokens) const {
    return penalizes() || !logit_bias.empty() || must_go_on(answer_tokens);
  }
};

}  // namespace plateau
