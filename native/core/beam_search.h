// Beam search, as transformers does it without early stopping. Beams hold their common cells once.
#pragma once

#include <span>

#include "core/job.h"
#include "core/shape.h"
#include "core/slots.h"
#include "sampler/sampler.h"

namespace plateau {

class BeamSearch {
 public:
  // The search lives in the job's arenas, and takes at most `arena_bytes` from each.
  static BeamSearch* start(Job& job, Slots& slots);
  static size_t arena_bytes(const Shape& shape);

  // Moves on by one token if the step gave the beams logits, and returns how many tokens that made.
  // At the end it reports the best answers, and finishes every sequence.
  int step(Job& job, Model& model, Sampler& sampler, Listener& listener);

 private:
  struct Extension {
    // What it is picked by: its log-probability, plus noise if the search is sampled.
    float rank;
    float logprob;
    int beam;
    Token token;
  };

  struct Beam {
    float logprob;
    // The extension that this beam's sequence takes next.
    const Extension* next;
  };

  struct Answer {
    float score;
    int length;
    Token* tokens;
  };

  std::span<Extension> best_extensions(Job& job, Model& model, Sampler& sampler);
  void keep_answer(const Job& job, const Extension& extension);
  void extend(Job& job, Model& model, std::span<const Extension> extensions);
  bool can_improve(const Request& request, float best_logprob) const;
  void report(Job& job, const Vocabulary& vocabulary, Listener& listener) const;

  std::span<Beam> beams_;
  // Best first. Each has room for `max_tokens`.
  std::span<Answer> answers_;
  size_t answer_count_ = 0;
  std::span<Extension> extensions_;
  int length_ = 0;
};

}  // namespace plateau
