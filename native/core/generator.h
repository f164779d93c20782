// Turns a step's logits into each job's next tokens and scores, and reports them.
#pragma once

#include <vector>

#include "core/arena.h"
#include "core/job.h"
#include "core/listener.h"
#include "core/scheduler.h"
#include "core/shape.h"
#include "core/workers.h"
#include "sampler/sampler.h"

namespace plateau {

class Generator {
 public:
  Generator(const Shape& shape, Model& model, Listener& listener, Workers& workers);
  static size_t bytes_for(const Shape& shape, const Vocabulary& vocabulary);

  // Gives a new job's sequences the tokens that their grammar starts with.
  void begin(Job& job);
  // Scores the prompt tokens that follow those of `piece`, which starts at `position`.
  void score_prompt(const Piece& piece, int position, const Scores& kept);
  // Draws a token for each sequence that has logits, on all the workers at once. Call it before `extend`.
  void propose(std::span<Job* const> jobs);
  // For a job that is past its prefill. Sets the job's outcome when it is over.
  void extend(Job& job);

  // That of the engine's own thread.
  Sampler& sampler() { return samplers_[0]; }
  int64_t tokens_generated() const { return tokens_generated_; }
  int64_t draft_tokens_accepted() const { return draft_tokens_accepted_; }

 private:
  // One row of logits, and what a worker made of it. A grammar is not for several threads, so it has had no
  // say.
  struct Draw {
    const Job* job;
    Sequence* sequence;
    // Empty if the token came from a GPU, and is final.
    std::span<const float> logits;
    std::optional<Scores> scores;
    std::optional<Token> token{};
    bool is_valid = true;
  };

  static void score(Draw& draw, Sampler& sampler);
  static void propose(Draw& draw, Sampler& sampler);
  Draw draw_for(const Job& job, Sequence& sequence);
  void extend_choice(Job& job, int choice);
  void accept(Job& job, int choice, Draw& draw);
  void report(Job& job, int choice, const std::optional<Scores>& scores);
  void append(Job& job, Sequence& sequence, Token token);
  void append_forced(Job& job, Sequence& sequence);

  Model& model_;
  const Vocabulary& vocabulary_;
  Listener& listener_;
  Workers& workers_;
  // One for each worker.
  std::vector<Sampler> samplers_;
  // Of this step, or of the piece that is being scored.
  std::vector<Draw> draws_;
  // Scores are reported as they are made, so this holds only those of the draws.
  Arena score_scratch_;
  int64_t tokens_generated_ = 0;
  int64_t draft_tokens_accepted_ = 0;
};

}  // namespace plateau
