// The jobs in the engine, and what they hold. Every lease and arena is taken and given back here.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/answer_forecast.h"
#include "core/constraint.h"
#include "core/job.h"
#include "core/ledger.h"
#include "core/shape.h"
#include "core/slots.h"
#include "core/waiting_line.h"

namespace plateau {

class LiveBatch {
 public:
  LiveBatch(const Shape& shape, Model& model, Grammars& grammars);
  static size_t bytes_for(const Shape& shape, const Grammars& grammars);

  // Opens a lease for the job, if it can have its slots and the pool can take it. Then call `admit`.
  // For the job that is first in line, parked prefixes give way.
  bool try_lease(const Request& request, bool is_first);
  Job& admit(std::unique_ptr<const Request> request);
  // Resets the job's slots. First, its prefix may be parked: for a waiting job of its owner that starts as
  // it does, or for the next job of its series.
  Receipt retire(Job& job, const WaitingLine& waiting);
  // Gives up what is parked for a job that has left the waiting line.
  void unpark(const Request& request);
  void unpark_series(SeriesId series);
  // Once nothing is held: checks that the model holds no cell either, then clears the pool whole.
  void audit_if_drained();

  // In order of admission.
  std::span<Job* const> jobs() const { return running_; }
  Ledger& ledger() { return ledger_; }
  const AnswerForecast& forecast() const { return forecast_; }
  int slots_used() const { return slots_used_; }
  int64_t cells_used() const;
  size_t arena_bytes_used() const { return slots_.arena_bytes_used(); }
  int64_t audit_failures() const { return audit_failures_; }

 private:
  struct Parked {
    // With no series, it is for this waiting job. With one, it is for whichever job comes after this one.
    JobId job;
    SeriesId series = kNoSeries;
    SequenceId id = -1;

    bool is_for(const Request& request) const {
      return series == kNoSeries ? request.id == job : request.series == series && request.id > job;
    }
  };

  // Nothing is then admitted until the pool has drained and been cleared.
  bool must_drain() const { return leaking_ || tainted_; }
  Claim claim_of(const Request& request) const;
  bool has_room_for_answers(const Request& request, int64_t prefix_cells) const;
  SequenceId take_leased_slot();
  Sequence* start_sequence(SequenceId id, const Request& request, int index);
  bool can_park() const { return !must_drain() && parked_.size() < kSpareSequences; }
  bool try_park(SequenceId lease, int cells, Parked parked);
  void park_for_waiting_jobs(const Job& job, const WaitingLine& waiting);
  void park_for_series(const Job& job, const WaitingLine& waiting);
  template <typename Predicate>
  void unpark_if(Predicate goes);

  Shape shape_;
  Model& model_;
  Grammars& grammars_;
  Slots slots_;
  Ledger ledger_;
  AnswerForecast forecast_;
  // By the id of the lease.
  std::vector<Job> jobs_;
  std::vector<Job*> running_;
  std::vector<Parked> parked_;
  int slots_used_ = 0;
  bool audited_ = true;
  // A reset left something behind.
  bool leaking_ = false;
  // Freed cells may hold NaN. llama.cpp's attention multiplies even the cells that it masks, so they must be
  // erased.
  bool tainted_ = false;
  int64_t audit_failures_ = 0;
};

}  // namespace plateau
