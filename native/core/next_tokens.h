// Scores the tokens that a job names as possible successors of its prompt, all from one row of logits.
#pragma once

#include <array>
#include <span>

#include "core/job.h"
#include "sampler/sampler.h"

namespace plateau {

// `logits` are those of the prompt's last token. It reports the scores, and ends the job.
inline void score_next_tokens(Job& job, std::span<const float> logits, Sampler& sampler, Listener& listener) {
  const std::span<const Token> tokens = job.request->next_tokens;
  std::array<float, kMaxNextTokens> room{};
  const std::span<float> logprobs = std::span(room).first(tokens.size());
  const bool is_valid = sampler.score_each(logits, tokens, logprobs);
  if (is_valid) listener.measured(job.request->id, logprobs);
  job.outcome = is_valid ? Outcome{} : kInvalidLogits;
}

}  // namespace plateau
