#include "core/ledger.h"

#include <algorithm>
#include <utility>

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

Ledger::Match Ledger::best_match(const Claim& claim, Among among) const {
  Match best;
  for (SequenceId id = 0; id < size(); ++id) {
    if (!is_among(id, among)) continue;
    const int cells = common_cells(claim, leases_[id].claim);
    if (cells > best.cells && !has_passed(id, cells)) best = {id, cells};
  }
  return best;
}

int Ledger::most_in_common(const Claim& claim, SequenceId except) const {
  int most = 0;
  for (SequenceId id = 0; id < size(); ++id) {
    if (leases_[id].open && id != except) most = std::max(most, common_cells(claim, leases_[id].claim));
  }
  return most;
}

int Ledger::next_fork(SequenceId id, int end) const {
  for (SequenceId other = 0; other < size() && has_states_; ++other) {
    if (next_is_common(id, other)) end = std::min(end, common(id, other));
  }
  return end;
}

int64_t Ledger::own_cells(SequenceId id, Among among) const {
  int shared = 0;
  for (SequenceId other = 0; other < size(); ++other) {
    if (is_among(other, among) && !leases_[other].finished) shared = std::max(shared, common(id, other));
  }
  return claim(id).prefix_cells() - shared + granted(id);
}

bool Ledger::find_safe_order() {
  order_.clear();
  for (SequenceId id = 0; id < size(); ++id) {
    if (is_among(id, Among::kJobs)) order_.add(id, claim(id).answer_cells - granted(id), claim(id).job);
  }
  order_is_current_ = order_.arrange(free_cells_, [&](SequenceId id) {
    leases_[id].finished = true;
    return own_cells(id, Among::kJobs);
  });
  for (Lease& lease : leases_) lease.finished = false;
  return order_is_current_;
}

void Ledger::count(SequenceId id, int sign) {
  const int64_t for_job = claim(id).kept ? 0 : own_cells(id, Among::kJobs);
  free_cells_ -= sign * for_job;
  kept_cells_ += sign * (own_cells(id, Among::kAll) - for_job);
  if (!claim(id).kept) order_is_current_ = false;
}

void Ledger::open(SequenceId id, const Claim& claim, const Match& match) {
  check(!leases_[id].open, "a sequence has one lease");
  leases_[id].open = true;
  leases_[id].claim = claim;
  for (SequenceId other = 0; other < size() && match.cells > 0; ++other) {
    const int cells = other == match.source ? match.cells : common(match.source, other);
    if (other != id) set_common(id, other, std::min(match.cells, cells));
  }
  count(id, 1);
}

bool Ledger::try_open(SequenceId id, const Claim& claim, const Match& match, int64_t cells_to_leave) {
  open(id, claim, match);
  if (free_cells_ >= cells_to_leave && find_safe_order()) return true;
  close(id);
  return false;
}

void Ledger::keep(SequenceId id, SequenceId job, std::span<const Token> tokens, Arena& arena) {
  const int cells = static_cast<int>(tokens.size()) - 1;
  const Claim& own = claim(job);
  const Claim kept{.prefix = tokens,
                   .shareable = cells,
                   .owner = own.owner,
                   .adapter = own.adapter,
                   .scoring = own.scoring,
                   .kept = true};
  open(id, kept, {job, std::min(cells, static_cast<int>(own.prefix.size()))});
  keep_scores_in(id, arena);
  // Only the job itself holds its prompt's last token and its answer.
  if (cells > own.shareable) return take_up(id, {job, cells});
  catch_up(id);
}

void Ledger::close(SequenceId id) {
  count(id, -1);
  for (SequenceId other = 0; other < size(); ++other) set_common(id, other, 0);
  leases_[id] = {};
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

void Ledger::catch_up(SequenceId id) {
  Match best{-1, computed(id)};
  for (SequenceId other = 0; other < size(); ++other) {
    const int ready = std::min(common(id, other), computed(other));
    if (ready > best.cells && !has_passed(other, ready)) best = {other, ready};
  }
  if (best.source >= 0) take_up(id, best);
}

void Ledger::take_up(SequenceId id, const Match& match) {
  const int begin = std::exchange(leases_[id].computed, match.cells);
  model_.share(match.source, id, begin, match.cells);
  model_.copy_state(match.source, id);
  if (claim(id).scoring)
    scores(match.source).rows(begin, match.cells).copy_to(scores(id).rows(begin, match.cells));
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
