// Turns a step's logits into each job's next tokens and scores, and reports them.
#pragma once

#include "core/arena.h"
#include "core/job.h"
#include "core/ledger.h"
#include "core/listener.h"
#include "core/scheduler.h"
#include "core/shape.h"
#include "sampler/sampler.h"

namespace plateau {

class Generator {
 public:
  Generator(const Shape& shape, Model& model, Listener& listener);
  static size_t bytes_for(const Shape& shape, const Vocabulary& vocabulary);

  // Gives a new job's sequences the tokens that their grammar starts with.
  void begin(Job& job);
  // Scores the prompt tokens that follow those of `piece`, which starts at `position`.
  void score_prompt(const Piece& piece, int position, const Scores& kept);
  // For a job that is past its prefill. Sets the job's outcome when it is over.
  void extend(Job& job);

  int64_t tokens_generated() const { return tokens_generated_; }
  int64_t draft_tokens_accepted() const { return draft_tokens_accepted_; }

 private:
  void extend_choice(Job& job, int choice);
  void sample(Job& job, int choice, int logits_index);
  void report(Job& job, int choice, const std::optional<Scores>& scores);
  void append(Job& job, Sequence& sequence, Token token);
  void append_forced(Job& job, Sequence& sequence);
  Scores blank_scores(int rows, int width);

  Model& model_;
  const Vocabulary& vocabulary_;
  Listener& listener_;
  Sampler sampler_;
  // Scores are reported as they are made, so this holds one piece's at the most.
  Arena score_scratch_;
  int64_t tokens_generated_ = 0;
  int64_t draft_tokens_accepted_ = 0;
};

}  // namespace plateau
