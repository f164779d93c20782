// The least that can run a workload on llama.cpp: greedy continuous batching, with no queue, text or sharing.
#pragma once

#include <llama.h>

#include <algorithm>
#include <deque>
#include <stdexcept>
#include <utility>
#include <vector>

namespace plain {

struct Job {
  std::vector<llama_token> tokens;
  int to_generate = 0;
  int fed = 0;
  int logits_index = -1;
};

struct TokenCounts {
  int computed = 0;
  int generated = 0;
};

inline void add_token(llama_batch& batch, llama_token token, int position, int sequence, bool wants_logits) {
  const int at = batch.n_tokens++;
  batch.token[at] = token;
  batch.pos[at] = position;
  batch.n_seq_id[at] = 1;
  batch.seq_id[at][0] = sequence;
  batch.logits[at] = wants_logits ? 1 : 0;
}

// Adds as many of the job's unread tokens as the step has room for.
inline void feed(llama_batch& batch, int step_tokens, Job& job, int slot) {
  for (; job.fed < std::ssize(job.tokens) && batch.n_tokens < step_tokens; ++job.fed) {
    const bool last = job.fed + 1 == std::ssize(job.tokens);
    if (last) job.logits_index = batch.n_tokens;
    add_token(batch, job.tokens[job.fed], job.fed, slot, last);
  }
}

inline TokenCounts run_jobs(llama_context* context, std::deque<Job> waiting) {
  const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
  const auto step_tokens = static_cast<int>(llama_n_batch(context));
  std::vector<Job> slots(llama_n_seq_max(context));
  llama_batch batch = llama_batch_init(step_tokens, 0, 1);
  TokenCounts counts;
  for (;; batch.n_tokens = 0) {
    // Jobs that are decoding go first, and prompts fill what is left of the step.
    for (int slot = 0; slot < std::ssize(slots); ++slot) {
      if (slots[slot].fed + 1 == std::ssize(slots[slot].tokens)) feed(batch, step_tokens, slots[slot], slot);
    }
    for (int slot = 0; slot < std::ssize(slots); ++slot) {
      if (slots[slot].to_generate == 0 && !waiting.empty()) {
        slots[slot] = std::move(waiting.front());
        waiting.pop_front();
        counts.computed += static_cast<int>(slots[slot].tokens.size());
      }
      feed(batch, step_tokens, slots[slot], slot);
    }
    if (batch.n_tokens == 0) break;
    if (llama_decode(context, batch) != 0) throw std::runtime_error("A step failed.");
    for (int slot = 0; slot < std::ssize(slots); ++slot) {
      Job& job = slots[slot];
      if (job.logits_index < 0) continue;
      const float* logits = llama_get_logits_ith(context, std::exchange(job.logits_index, -1));
      job.tokens.push_back(static_cast<llama_token>(std::max_element(logits, logits + vocabulary) - logits));
      ++counts.generated;
      if (--job.to_generate > 0) continue;
      job = {};
      llama_memory_seq_rm(llama_get_memory(context), slot, 0, -1);
    }
  }
  llama_batch_free(batch);
  return counts;
}

}  // namespace plain
