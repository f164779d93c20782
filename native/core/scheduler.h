// Chooses the tokens of the next step: one for each generating sequence, then as much prefill as fits, with
// owners in turn. A step that is still nearly empty also takes drafts.
#pragma once

#include <span>
#include <vector>

#include "core/job.h"
#include "core/ledger.h"
#include "core/shape.h"

namespace plateau {

// A run of one sequence's tokens in a step. A draft follows its piece, and is not counted in it.
struct Piece {
  Job* job;
  // Null for a piece of the job's prefix.
  Sequence* sequence;
  int first_index;
  int count;

  int last_index() const { return first_index + count - 1; }
};

struct Step {
  int adapter = kNoAdapter;
  std::vector<StepToken> tokens;
  std::vector<Piece> pieces;
};

class Scheduler {
 public:
  // A step has one adapter, and a switch builds a new graph. So each gets this many steps in turn.
  static constexpr int kStepsPerTurn = 16;

  // Up to this many tokens, a step takes about as long as reading the weights, so drafts are nearly free.
  static constexpr int kDraftStepTokens = 4;

  // The widest step that an encoder's prompts are packed into. Its mask grows with the square of the width.
  static constexpr int kMostPackedTokens = 2048;

  // Drafts are safe only where a token's logits do not depend on its step, and a wrong one can be undone.
  Scheduler(const Shape& shape, bool makes_drafts);
  static size_t bytes_for(const Shape& shape);

  // Each token has been granted its cell. Valid until the next call.
  const Step& choose(std::span<Job* const> jobs, Ledger& ledger);

 private:
  // An owner whose jobs have prompt tokens to compute.
  struct Turn {
    OwnerId owner;
    // How many more prompt tokens it has had than an equal share of the latest steps.
    int lead = 0;
    int64_t tokens_left = 0;
  };

  void choose_adapter(std::span<Job* const> jobs);
  bool takes_part(const Job& job) const { return !job.outcome && job.request->adapter == step_.adapter; }
  int draft_tokens_for_each(std::span<Job* const> jobs) const;
  void add_answers(Job& job, int draft_tokens, Ledger& ledger);
  void add_draft(const Job& job, Sequence& sequence, int count);
  void add_probe(Job& job, const Probes& probes, Ledger& ledger);
  // Whether an encoder's step can take the job's whole prompt beside those that it has.
  bool can_pack(const Job& job) const;
  void add_prefills(std::span<Job* const> jobs, const Ledger& ledger);
  void add_prefill(Job& job, const Ledger& ledger);
  void add_token(const Job& job, StepToken token);
  // For one more token.
  bool is_full(bool wants_logits) const;
  int tokens_used() const { return static_cast<int>(step_.tokens.size()); }

  Shape shape_;
  bool makes_drafts_;
  Step step_;
  std::vector<Turn> turns_;
  // For tokens beyond one for each slot.
  int extra_room_ = 0;
  int outputs_used_ = 0;
  int turn_steps_ = 0;
};

}  // namespace plateau
