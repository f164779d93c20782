// The accounts of the KV pool. A job's lease holds its prompt from the start, less the prefix that it shares.
// The cells of its answer are granted as it needs them, in a safe order, so that it can always finish.
// The cells of a kept prefix count as free, so they never decide whether a job starts or gets a cell.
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
  // Whether kept prefixes count.
  enum class Among : uint8_t { kJobs, kAll };
  // An open lease, and the leading cells that a claim has in common with it.
  struct Match {
    SequenceId source = -1;
    int cells = 0;
  };

  Ledger(const Shape& shape, Model& model);
  static size_t bytes_for(const Shape& shape);

  // The lease that the claim can take most from. A state that has passed their fork cannot be followed.
  Match best_match(const Claim& claim, Among among) const;
  // The most cells that the claim has in common with any other lease, whether or not it can be followed.
  int most_in_common(const Claim& claim, SequenceId except) const;

  // A lease is named by the sequence that holds its prefix. It opens only if the pool stays safe, with
  // `cells_to_leave` still free.
  bool try_open(SequenceId id, const Claim& claim, const Match& match, int64_t cells_to_leave);
  // Opens a kept lease on all but the last of `tokens`: a copy, in the arena, of the job's first tokens.
  void keep(SequenceId id, SequenceId job, std::span<const Token> tokens, Arena& arena);
  // What it shared stays held for the others.
  void close(SequenceId id);
  // Lets the lease's answers hold `cells` in all, if the pool stays safe. Some job's request always succeeds.
  bool try_grant(SequenceId id, int64_t cells);

  // Takes room there for a scored prompt's scores, with a row for each shareable cell.
  void keep_scores_in(SequenceId id, Arena& arena);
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
  // The cells that belong to no job's prefix, and have not been granted.
  int64_t free_cells() const { return free_cells_; }
  // The cells that only kept prefixes hold. Before a step they must be no more than the free cells.
  int64_t kept_cells() const { return kept_cells_; }
  // The cells that no other lease holds. While an order is being tried, finished jobs hold nothing.
  int64_t own_cells(SequenceId id, Among among) const;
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
  bool is_among(SequenceId id, Among among) const {
    return leases_[id].open && (among != Among::kJobs || !claim(id).kept);
  }
  void set_common(SequenceId a, SequenceId b, int cells) {
    common_[a * size() + b] = common_[b * size() + a] = cells;
  }
  void open(SequenceId id, const Claim& claim, const Match& match);
  // Adds the lease's cells to the accounts, or with -1 takes them off.
  void count(SequenceId id, int sign);
  void take_up(SequenceId id, const Match& match);
  bool find_safe_order();

  Model& model_;
  bool has_states_;
  int64_t free_cells_;
  int64_t kept_cells_ = 0;
  std::vector<Lease> leases_;
  // For each pair of leases, how many leading cells they hold, or will hold, in common.
  std::vector<int> common_;
  // Grants keep the order valid. It is found again after a lease has opened or closed.
  SafeOrder order_;
  bool order_is_current_ = false;
};

}  // namespace plateau
