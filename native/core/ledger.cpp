#include "core/ledger.h"

#include <algorithm>

#include "core/check.h"

namespace plateau {

int common_cells(const Claim& a, const Claim& b) {
  if (a.adapter != b.adapter || a.scoring != b.scoring) return 0;
  const auto end = std::mismatch(a.prefix.begin(), a.prefix.end(), b.prefix.begin(), b.prefix.end()).first;
  const auto equal = static_cast<int>(end - a.prefix.begin());
  // A cell's score is that of the token after it, which must be the same too.
  return std::max(0, std::min({a.scoring ? equal - 1 : equal, a.shareable, b.shareable}));
}

Ledger::Ledger(const Shape& shape, Model& model)
    : model_(model),
      pool_cells_(shape.kv_tokens),
      leases_(shape.sequences()),
      common_(leases_.size() * leases_.size()) {}

size_t Ledger::bytes_for(const Shape& shape) {
  return shape.sequences() * (sizeof(Lease) + shape.sequences() * sizeof(int));
}

void Ledger::set_common(SequenceId a, SequenceId b, int cells) {
  common_[a * size() + b] = common_[b * size() + a] = cells;
}

Ledger::Offer Ledger::best_offer(const Claim& claim, SequenceId except) const {
  Offer best;
  for (SequenceId id = 0; id < size(); ++id) {
    if (!leases_[id].open || id == except) continue;
    const int cells = common_cells(claim, leases_[id].claim);
    if (cells > best.cells) best = {id, cells};
  }
  return best;
}

bool Ledger::fits(const Claim& claim, const Offer& offer) const {
  return reserved_cells_ + claim.cells - offer.cells <= pool_cells_;
}

void Ledger::open(SequenceId id, const Claim& claim, const Offer& offer, const Scores& scores) {
  check(!leases_[id].open && fits(claim, offer), "a lease opens only where there is room");
  leases_[id] = {true, 0, claim, scores};
  reserved_cells_ += claim.cells - offer.cells;
  if (offer.cells == 0) return;
  for (SequenceId other = 0; other < size(); ++other) {
    if (other == id) continue;
    set_common(id, other,
               other == offer.donor ? offer.cells : std::min(offer.cells, common(offer.donor, other)));
  }
}

void Ledger::close(SequenceId id) {
  int inherited = 0;
  for (SequenceId other = 0; other < size(); ++other) {
    inherited = std::max(inherited, common(id, other));
    set_common(id, other, 0);
  }
  reserved_cells_ -= leases_[id].claim.cells - inherited;
  leases_[id] = {};
}

void Ledger::catch_up(SequenceId id) {
  Lease& lease = leases_[id];
  Offer best{-1, lease.computed};
  for (SequenceId other = 0; other < size(); ++other) {
    const int ready = std::min(common(id, other), computed(other));
    if (ready > best.cells) best = {other, ready};
  }
  if (best.donor < 0) return;
  model_.share(best.donor, id, lease.computed, best.cells);
  if (lease.claim.scoring) {
    scores(best.donor)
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
