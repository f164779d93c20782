// Keeps prefixes for jobs that have not started. A parked prefix is a lease of its own, in a spare sequence,
// and later jobs take it up as they would a running job's. When to park depends on the model: cell_parking.h
// has the rules for one that keeps only cells, and state_parking.h those for one with states.
#pragma once

#include <span>
#include <vector>

#include "core/job.h"
#include "core/ledger.h"
#include "core/shape.h"
#include "core/slots.h"
#include "core/waiting_line.h"

namespace plateau {

class Parking {
 public:
  // The parts of the live batch that parking works on.
  struct Parts {
    const Shape& shape;
    const ModelTraits& traits;
    Slots& slots;
    Ledger& ledger;
    const std::vector<Job*>& running;
    const WaitingLine& waiting;
  };

  explicit Parking(const Parts& parts);
  virtual ~Parking() = default;

  // The job has taken up what had been computed of its prefix.
  virtual void on_start(const Job& job) = 0;
  // Every job that can start before the next step has started.
  virtual void before_step() {}
  // The job still runs, and still holds its lease.
  virtual void on_end(const Job& job) = 0;
  // The job has left the waiting line without starting.
  virtual void on_withdrawal(const Request& request) = 0;
  virtual void on_series_end(SeriesId series) = 0;

  // Gives up one prefix, so that a job with this claim may find room. False if none should go.
  bool give_way(const Claim& claim, const Ledger::Match& match);
  // Gives up the prefix that saves the least, for its sequence.
  void unpark_least();
  void unpark_all();
  // After a step: prefixes that were parked before they were computed take up the new cells.
  void catch_up();
  bool empty() const { return parked_.empty(); }

 protected:
  // A shorter prefix is quicker to compute again than to look after.
  static constexpr int kLeastParkedCells = 16;

  struct Parked {
    // The job and the series that it is kept for.
    JobId job;
    SeriesId series = kNoSeries;
    // No job in the engine starts with it, and only its series keeps it.
    bool idle = false;
    SequenceId id = -1;
  };

  bool can_park() const;
  // Parks the lease's first `cells`. It fails if a running job counts on those cells to finish.
  bool try_park(SequenceId lease, int cells, Parked parked);
  template <typename Predicate>
  void unpark_if(Predicate goes) {
    for (const Parked& parked : parked_) {
      if (goes(parked)) release(parked.id);
    }
    std::erase_if(parked_, goes);
  }

  Claim claim_of(const Request& request) const { return plateau::claim_of(request, shape_, traits_); }
  // The owner's first waiting jobs. A search goes no further down the line.
  std::span<const WaitingLine::Entry> next_waiting(OwnerId owner) const;
  bool starts_with(const Claim& claim, const Parked& parked) const;
  // How many of the lease's first `cells` no other parked prefix would save, taken whole.
  int cells_saved(SequenceId lease, int cells) const;
  int cells_saved(const Parked& parked) const { return cells_saved(parked.id, cells_of(parked)); }
  // An idle one if there is one, and of those the one that saves the fewest cells.
  const Parked& least() const;

  const Shape& shape_;
  const ModelTraits& traits_;
  Slots& slots_;
  Ledger& ledger_;
  const std::vector<Job*>& running_;
  const WaitingLine& waiting_;
  std::vector<Parked> parked_;

 private:
  int cells_of(const Parked& parked) const { return ledger_.claim(parked.id).shareable; }
  void release(SequenceId id);
  void unpark(SequenceId id);
};

}  // namespace plateau
