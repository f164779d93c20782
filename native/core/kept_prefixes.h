// Keeps prefixes for jobs that have not started. A kept prefix is a lease of its own, in a sequence that no
// job is using, and later jobs take it up as they would a running job's. It stays while it has a reason to:
// a job in the engine, an open scope, or time that a request asked for. Any job that needs its cells or its
// sequence gets them at once.
//
// Any leading part of a job's cells can be shared, so a model without states keeps nothing until a job ends.
// A state cannot be rewound, so a model with states must keep a prefix before the prefill passes the fork,
// where another prompt parts from the job's. The kept lease then follows the prefill as far as the fork.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/job.h"
#include "core/ledger.h"
#include "core/slots.h"
#include "core/waiting_line.h"

namespace plateau {

// On the host's clock, which never goes back.
using Milliseconds = int64_t;

class KeptPrefixes {
 public:
  KeptPrefixes(const Shape& shape, const Model& model, Slots& slots, Ledger& ledger,
               const std::vector<Job*>& running, const WaitingLine& waiting);
  static size_t bytes_for(const Shape& shape) { return shape.sequences() * sizeof(Kept); }

  void on_arrival(const Request& request);
  // The job has taken up what had been computed of its prefix.
  void on_start(const Job& job);
  // Every job that can start before the next step has started.
  void before_step();
  // Prefixes that were kept before they were computed take up the step's new cells.
  void after_step();
  // The job still holds its lease. Gives how many of its tokens stay for the time that it asked for.
  int on_end(const Job& job);
  // The job has ended, or has left the waiting line without starting.
  void on_departure(const Request& request);
  void on_scope_end(ScopeId scope);
  void set_time(Milliseconds now);

  // Drops prefixes until the pool has every cell that the ledger has granted to jobs.
  void yield_cells();
  void yield_sequence() { drop(next_to_drop(Need::kSequence).id); }
  bool empty() const { return kept_.empty(); }
  int size() const { return static_cast<int>(kept_.size()); }

 private:
  enum class Need : uint8_t { kSequence, kCells };

  struct Kept {
    // Its three reasons to stay.
    std::optional<JobId> job{};
    ScopeId scope = kNoScope;
    Milliseconds until = 0;
    // Above 0, it is a turn of a conversation, and the next turn's prompt will start with this many tokens.
    int turn_end = 0;
    // The value of `uses_` at its latest use.
    uint64_t last_use = 0;
    SequenceId id = -1;

    // A job in the engine is known to share it. A turn is kept only on the chance of another.
    bool is_wanted() const { return job && turn_end == 0; }
  };

  // These two are for a model with states.
  void keep_likely_forks(const Job& job);
  // Does nothing if the job has passed the fork, or if a state there saves under `least_saved` cells.
  void keep_fork(const Job& job, int fork, int least_saved = 1, int turn_end = 0);
  // These two are for a model without states.
  void keep_for_waiting_jobs(const Job& job);
  void keep_for_scope(const Job& job);
  int keep_for_time(const Job& job);
  // Keeps the job's first `cells`, unless the prefixes that are kept already are all worth more.
  bool try_keep(const Job& job, int cells, Kept kept);
  void drop(SequenceId id);
  void drop_unneeded();
  const Kept& next_to_drop(Need need) const;

  Claim claim_of(const Request& request) const { return plateau::claim_of(request, shape_, model_.traits()); }
  int cells_of(const Kept& kept) const { return ledger_.claim(kept.id).shareable; }
  int shareable_now(const Job& job) const;
  bool starts_with(const Claim& claim, const Kept& kept) const;
  // How many of the lease's first `cells` no other kept prefix would save, taken whole.
  int cells_saved(SequenceId lease, int cells) const;
  int turn_end_of(const Job& job) const;
  // Whether the job is a later turn of the conversation, and will keep a prefix of its own.
  bool continues(const Job& job, const Kept& kept) const;
  // The owner's first waiting jobs. A search goes no further down the line.
  std::span<const WaitingLine::Entry> next_waiting(OwnerId owner) const;
  // Whether another job of this job's scope runs or waits, with an id above `after`.
  bool scope_has_other(const Job& job, JobId after) const;
  std::optional<JobId> another_job_for(const Kept& kept) const;

  const Shape& shape_;
  const Model& model_;
  Slots& slots_;
  Ledger& ledger_;
  const std::vector<Job*>& running_;
  const WaitingLine& waiting_;
  std::vector<Kept> kept_;
  Milliseconds now_ = 0;
  uint64_t uses_ = 0;
};

}  // namespace plateau
