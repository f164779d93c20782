// Chooses the tokens of the next step: one for each generating sequence, then as much prefill as fits.
#pragma once

#include <span>
#include <vector>

#include "core/job.h"
#include "core/ledger.h"
#include "core/shape.h"

namespace plateau {

// A run of one sequence's tokens in a step.
struct Piece {
  Job* job;
  // Null for a piece of the job's prefix.
  Sequence* sequence;
  int first_index;
  int count;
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

  explicit Scheduler(const Shape& shape);
  static size_t bytes_for(const Shape& shape);

  // Valid until the next call.
  const Step& choose(std::span<Job* const> jobs, const Ledger& ledger);

 private:
  void choose_adapter(std::span<Job* const> jobs);
  bool takes_part(const Job& job) const { return !job.outcome && job.request->adapter == step_.adapter; }
  void add_answers(std::span<Job* const> jobs);
  void add_prefill(Job& job, const Ledger& ledger);
  void add_token(const StepToken& token);
  int tokens_used() const { return static_cast<int>(step_.tokens.size()); }

  Shape shape_;
  Step step_;
  int outputs_used_ = 0;
  int turn_steps_ = 0;
};

}  // namespace plateau
