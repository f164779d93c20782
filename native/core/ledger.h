// The accounts of the KV pool. A job's lease holds its prompt from the start, less the prefix that it shares.
// The cells of its answer are granted as it needs them, in a safe order, so that it can always finish.
//
// With states, a lease can take up only the whole of what another has computed, since that is where the
// other's state stands. So leases keep in step as far as their fork: one computes up to it, and no further,
// and the others catch up after every step.
#pragma once

#include <span>
#include <vector>

#include "core/arena.h"
#include "core/claim.h"
#include "core/model.h"
#include "core/safe_order.h"
#include "core/shape.h"
#include "sampler/scores.h"

namespace plateau {

class Ledger {
 public:
  // An open lease, and the leading cells that a claim has in common with it.
  struct Match {
    SequenceId source = -1;
    int cells = 0;
  };

  Ledger(const Shape& shape, Model& model);
  static size_t bytes_for(const Shape& shape);

  // Of the leases that the claim could follow.
  Match best_match(const Claim& claim, SequenceId except = -1) const;
  // The longest start that its prompt has in common with another lease's, whether or not they could share it.
  int longest_common(SequenceId id) const;

  // A lease is named by the sequence that holds its prefix. It opens only if the pool stays safe.
  bool try_open(SequenceId id, const Claim& claim, const Match& match);
  // The job will ask for no more cells.
  void stop_growing(SequenceId id) { leases_[id].claim.answer_cells = leases_[id].granted; }
  // What it shared stays held for the others.
  void close(SequenceId id);
  // Lets the lease's answers hold `cells` in all, if the pool stays safe. Some job's request always succeeds.
  bool try_grant(SequenceId id, int64_t cells);

  // Takes room there for a scored prompt's scores, with a row for each shareable cell.
  void keep_scores_in(SequenceId id, Arena& arena);
  // Copies the prefix's leading tokens there, so that the lease can outlast the job that they came from.
  void keep_tokens_in(SequenceId id, std::span<Token> room);
  // Takes up the common cells that others have computed, with their scores and the state.
  void catch_up(SequenceId id);
  // Whether the next cell of `id` is also one of `other`'s, so that only one of them may compute it.
  bool next_is_common(SequenceId id, SequenceId other) const { return computed(id) < common(id, other); }
  // With states, the nearest position ahead where another lease parts from this one. Otherwise `end`.
  int next_fork(SequenceId id, int end) const;
  void add_computed(SequenceId id, int cells) { leases_[id].computed += cells; }

  int computed(SequenceId id) const { return leases_[id].computed; }
  int common(SequenceId a, SequenceId b) const { return common_[a * size() + b]; }
  int64_t granted(SequenceId id) const { return leases_[id].granted; }
  const Claim& claim(SequenceId id) const { return leases_[id].claim; }
  const Scores& scores(SequenceId id) const { return leases_[id].scores; }
  // Those that belong to no prefix, and have not been granted.
  int64_t free_cells() const { return free_cells_; }
  // The computed cells of all prefixes, each counted once.
  int64_t prefix_cells() const;

 private:
  struct Lease {
    bool open = false;
    int computed = 0;
    int64_t granted = 0;
    Claim claim;
    Scores scores;
    // While an order is being tried: whether this job has had its turn.
    bool finished = false;
  };

  SequenceId size() const { return static_cast<SequenceId>(leases_.size()); }
  bool has_passed(SequenceId id, int cells) const { return has_states_ && computed(id) > cells; }
  void set_common(SequenceId a, SequenceId b, int cells);
  int64_t cells_freed_by(SequenceId id) const;
  bool find_safe_order();

  Model& model_;
  bool has_states_;
  int64_t free_cells_;
  std::vector<Lease> leases_;
  // For each pair of leases, how many leading cells they hold, or will hold, in common.
  std::vector<int> common_;
  // Grants keep the order valid. It is found again after a lease has opened or closed.
  SafeOrder order_;
  bool order_is_current_ = false;
};

}  // namespace plateau
