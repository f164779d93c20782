#include "core/ledger.h"

#include <algorithm>

#include "core/check.h"

namespace plateau {

Ledger::Ledger(const Shape& shape, Model& model)
    : model_(model),
      has_states_(shape.has_states),
      free_cells_(shape.kv_tokens),
      leases_(shape.sequences()),
      common_(leases_.size() * leases_.size()),
      order_(shape.sequences()) {}

size_t Ledger::bytes_for(const Shape& shape) {
  return shape.sequences() * (sizeof(Lease) + shape.sequences() * sizeof(int)) +
         SafeOrder::bytes_for(shape.sequences());
}

void Ledger::set_common(SequenceId a, SequenceId b, int cells) {
  common_[a * size() + b] = common_[b * size() + a] = cells;
}

Ledger::Match Ledger::best_match(const Claim& claim, SequenceId except) const {
  Match best;
  for (SequenceId id = 0; id < size(); ++id) {
    if (!leases_[id].open || id == except) continue;
    const int cells = common_cells(claim, leases_[id].claim);
    if (cells > best.cells && !has_passed(id, cells)) best = {id, cells};
  }
  return best;
}

int Ledger::longest_common(SequenceId id) const {
  int longest = 0;
  for (SequenceId other = 0; other < size(); ++other) {
    if (leases_[other].open && other != id)
      longest = std::max(longest, common_cells(claim(id), claim(other)));
  }
  return longest;
}

int Ledger::next_fork(SequenceId id, int end) const {
  for (SequenceId other = 0; other < size() && has_states_; ++other) {
    if (next_is_common(id, other)) end = std::min(end, common(id, other));
  }
  return end;
}

// All that the lease holds, but for the longest prefix that an unfinished lease holds too.
int64_t Ledger::cells_freed_by(SequenceId id) const {
  int kept = 0;
  for (SequenceId other = 0; other < size(); ++other) {
    if (!leases_[other].finished) kept = std::max(kept, common(id, other));
  }
  return leases_[id].claim.prefix_cells() - kept + leases_[id].granted;
}

bool Ledger::find_safe_order() {
  order_.clear();
  for (SequenceId id = 0; id < size(); ++id) {
    const Lease& lease = leases_[id];
    if (lease.open && !lease.claim.parked) order_.add(id, lease.claim.answer_cells - lease.granted);
  }
  order_is_current_ = order_.arrange(free_cells_, [&](SequenceId id) {
    leases_[id].finished = true;
    return cells_freed_by(id);
  });
  for (Lease& lease : leases_) lease.finished = false;
  return order_is_current_;
}

bool Ledger::try_open(SequenceId id, const Claim& claim, const Match& match) {
  check(!leases_[id].open, "a sequence has one lease");
  const int64_t own_cells = claim.prefix_cells() - match.cells;
  if (own_cells > free_cells_) return false;
  leases_[id].open = true;
  leases_[id].claim = claim;
  free_cells_ -= own_cells;
  for (SequenceId other = 0; other < size() && match.cells > 0; ++other) {
    if (other == id) continue;
    set_common(id, other,
               other == match.source ? match.cells : std::min(match.cells, common(match.source, other)));
  }
  if (find_safe_order()) return true;
  close(id);
  return false;
}

void Ledger::close(SequenceId id) {
  free_cells_ += cells_freed_by(id);
  for (SequenceId other = 0; other < size(); ++other) set_common(id, other, 0);
  leases_[id] = {};
  order_is_current_ = false;
}

bool Ledger::try_grant(SequenceId id, int64_t cells) {
  Lease& lease = leases_[id];
  check(cells <= lease.claim.answer_cells, "a job stays within its claim");
  const int64_t more = cells - lease.granted;
  if (more <= 0) return true;
  check(order_is_current_ || find_safe_order(), "the pool is always safe");
  if (!order_.try_grant(id, more)) return false;
  lease.granted = cells;
  free_cells_ -= more;
  return true;
}

void Ledger::keep_scores_in(SequenceId id, Arena& arena) {
  Lease& lease = leases_[id];
  if (lease.claim.scoring) lease.scores = Scores::take(arena, lease.claim.shareable, *lease.claim.scoring);
}

void Ledger::keep_tokens_in(SequenceId id, std::span<Token> room) {
  std::span<const Token>& prefix = leases_[id].claim.prefix;
  std::ranges::copy(prefix.first(room.size()), room.begin());
  prefix = room;
}

void Ledger::catch_up(SequenceId id) {
  Lease& lease = leases_[id];
  Match best{-1, lease.computed};
  for (SequenceId other = 0; other < size(); ++other) {
    const int ready = std::min(common(id, other), computed(other));
    if (ready > best.cells && !has_passed(other, ready)) best = {other, ready};
  }
  if (best.source < 0) return;
  model_.share(best.source, id, lease.computed, best.cells);
  model_.copy_state(best.source, id);
  if (lease.claim.scoring) {
    scores(best.source)
        .rows(lease.computed, best.cells)
        .copy_to(lease.scores.rows(lease.computed, best.cells));
  }
  lease.computed = best.cells;
}

int64_t Ledger::prefix_cells() const {
  int64_t cells = 0;
  for (SequenceId id = 0; id < size(); ++id) {
    int counted = 0;
    for (SequenceId earlier = 0; earlier < id && counted < computed(id); ++earlier) {
      counted = std::max(counted, std::min({common(id, earlier), computed(earlier), computed(id)}));
    }
    cells += computed(id) - counted;
  }
  return cells;
}

}  // namespace plateau
