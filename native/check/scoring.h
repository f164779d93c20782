// The logprobs or the embedding of one sequence, alone in an empty cache and in one step.
#pragma once

#include <llama.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <stdexcept>
#include <vector>

#include "batch_loop.h"

namespace plain {

inline double logprob_of(llama_token token, std::span<const float> logits) {
  const double most = *std::ranges::max_element(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - most);
  return logits[token] - most - std::log(sum);
}

inline void run_step(llama_context* context, decltype(llama_decode)* step,
                     std::span<const llama_token> tokens) {
  llama_batch batch = llama_batch_init(static_cast<int>(tokens.size()), 0, 1);
  for (int at = 0; at < std::ssize(tokens); ++at) add_token(batch, tokens[at], at, 0, true);
  const int status = step(context, batch);
  llama_batch_free(batch);
  if (status != 0) throw std::runtime_error("A step failed.");
}

// One logprob for each token after the first. A prompt that goes to an encoder has none, and its answer has
// all.
inline std::vector<double> score(llama_context* context, const std::vector<llama_token>& prompt,
                                 const std::vector<llama_token>& answer) {
  const llama_model* model = llama_get_model(context);
  llama_memory_clear(llama_get_memory(context), true);
  std::vector<llama_token> tokens = prompt;
  if (llama_model_has_encoder(model)) {
    run_step(context, llama_encode, prompt);
    tokens = {llama_model_decoder_start_token(model)};
  }
  tokens.insert(tokens.end(), answer.begin(), answer.end());
  run_step(context, llama_decode, tokens);

  const auto vocabulary = static_cast<size_t>(llama_vocab_n_tokens(llama_model_get_vocab(model)));
  std::vector<double> logprobs;
  for (int at = 1; at < std::ssize(tokens); ++at)
    logprobs.push_back(logprob_of(tokens[at], {llama_get_logits_ith(context, at - 1), vocabulary}));
  return logprobs;
}

inline std::vector<float> embed(llama_context* context, const std::vector<llama_token>& prompt) {
  run_step(context, llama_encode, prompt);
  const float* vector = llama_get_embeddings_seq(context, 0);
  return {vector, vector + llama_model_n_embd(llama_get_model(context))};
}

}  // namespace plain
