#include "core/parking.h"

#include <algorithm>
#include <utility>

#include "core/check.h"

namespace plateau {
namespace {

constexpr size_t kSearchDepth = 256;

}  // namespace

Parking::Parking(const Parts& parts)
    : shape_(parts.shape),
      traits_(parts.traits),
      slots_(parts.slots),
      ledger_(parts.ledger),
      running_(parts.running),
      waiting_(parts.waiting) {
  parked_.reserve(shape_.spare_sequences());
}

bool Parking::can_park() const {
  return !slots_.must_drain() && std::ssize(parked_) < shape_.spare_sequences() && slots_.free() > 0;
}

bool Parking::try_park(SequenceId lease, int cells, Parked parked) {
  Claim claim = ledger_.claim(lease);
  claim.shareable = cells;
  claim.answer_cells = 0;
  claim.parked = true;
  if (!ledger_.try_open(slots_.first_free(), claim, {lease, cells})) return false;
  parked.id = slots_.take();
  ledger_.keep_scores_in(parked.id, slots_.arena(parked.id));
  // One token more, because a cell's score is that of the token after it.
  ledger_.keep_tokens_in(parked.id, slots_.arena(parked.id).take<Token>(cells + 1));
  ledger_.catch_up(parked.id);
  parked_.push_back(parked);
  return true;
}

void Parking::catch_up() {
  for (const Parked& parked : parked_) {
    if (ledger_.computed(parked.id) < cells_of(parked)) ledger_.catch_up(parked.id);
  }
}

void Parking::release(SequenceId id) {
  ledger_.close(id);
  slots_.release(id);
}

void Parking::unpark(SequenceId id) {
  unpark_if([id](const Parked& parked) { return parked.id == id; });
}

void Parking::unpark_least() { unpark(least().id); }

void Parking::unpark_all() {
  unpark_if([](const Parked&) { return true; });
}

// While jobs run, room will come without the loss of a prefix that this job would use.
bool Parking::give_way(const Claim& claim, const Ledger::Match& match) {
  const auto spare = std::find_if(parked_.rbegin(), parked_.rend(), [&](const Parked& parked) {
    return parked.id != match.source && !starts_with(claim, parked);
  });
  if (spare != parked_.rend())
    unpark(spare->id);
  else if (running_.empty() && !parked_.empty())
    unpark_least();
  else
    return false;
  return true;
}

std::span<const WaitingLine::Entry> Parking::next_waiting(OwnerId owner) const {
  const auto entries = waiting_.entries_of(owner);
  return entries.first(std::min(entries.size(), kSearchDepth));
}

bool Parking::starts_with(const Claim& claim, const Parked& parked) const {
  return common_cells(claim, ledger_.claim(parked.id)) == cells_of(parked);
}

int Parking::cells_saved(SequenceId lease, int cells) const {
  int longest = 0;
  for (const Parked& other : parked_) {
    const int held = cells_of(other);
    if (held <= cells && ledger_.common(lease, other.id) == held) longest = std::max(longest, held);
  }
  return cells - longest;
}

const Parking::Parked& Parking::least() const {
  check(!parked_.empty(), "a parked prefix holds the sequence that is wanted");
  return *std::ranges::min_element(
      parked_, {}, [&](const Parked& parked) { return std::pair(!parked.idle, cells_saved(parked)); });
}

}  // namespace plateau
