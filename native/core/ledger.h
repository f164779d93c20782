// The accounts of the KV pool. A lease reserves a job's worst case, less the prefix that it shares.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/model.h"
#include "core/request.h"
#include "core/shape.h"
#include "sampler/scores.h"

namespace plateau {

// What a job asks of the pool.
struct Claim {
  std::span<const Token> prefix;
  // The worst case, prefix included.
  int64_t cells = 0;
  // How many of the prefix's cells may be held in common. The last token's logits cannot be shared.
  int shareable = 0;
  int adapter = kNoAdapter;
  // The width of the prompt's scores. They are shared along with the cells.
  std::optional<int> scoring;
};

int common_cells(const Claim& a, const Claim& b);

class Ledger {
 public:
  // The open lease that has the most in common with a claim.
  struct Offer {
    SequenceId donor = -1;
    int cells = 0;
  };

  Ledger(const Shape& shape, Model& model);
  static size_t bytes_for(const Shape& shape);

  Offer best_offer(const Claim& claim, SequenceId except = -1) const;
  bool fits(const Claim& claim, const Offer& offer) const;

  // A lease is named by the sequence that holds its prefix. `scores` has a row for each shareable cell.
  void open(SequenceId id, const Claim& claim, const Offer& offer, const Scores& scores);
  // What it shared stays reserved for the others.
  void close(SequenceId id);

  // Takes up the common cells that others have computed, and their scores.
  void catch_up(SequenceId id);
  // Whether the next cell of `id` is also one of `other`'s, so that only one of them may compute it.
  bool next_is_common(SequenceId id, SequenceId other) const { return computed(id) < common(id, other); }
  void advance(SequenceId id, int cells) { leases_[id].computed += cells; }

  int computed(SequenceId id) const { return leases_[id].computed; }
  const Claim& claim(SequenceId id) const { return leases_[id].claim; }
  const Scores& scores(SequenceId id) const { return leases_[id].scores; }
  int64_t reserved_cells() const { return reserved_cells_; }
  // The computed cells of all prefixes, each counted once.
  int64_t prefix_cells() const;

 private:
  struct Lease {
    bool open = false;
    int computed = 0;
    Claim claim;
    Scores scores;
  };

  SequenceId size() const { return static_cast<SequenceId>(leases_.size()); }
  int common(SequenceId a, SequenceId b) const { return common_[a * size() + b]; }
  void set_common(SequenceId a, SequenceId b, int cells);

  Model& model_;
  int64_t pool_cells_;
  int64_t reserved_cells_ = 0;
  std::vector<Lease> leases_;
  // For each pair of leases, how many leading cells they hold, or will hold, in common.
  std::vector<int> common_;
};

}  // namespace plateau
