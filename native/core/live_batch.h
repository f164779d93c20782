// The jobs in the engine, and what they hold. Every lease and arena is taken and given back here.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/answer_forecast.h"
#include "core/constraint.h"
#include "core/job.h"
#include "core/kept_prefixes.h"
#include "core/ledger.h"
#include "core/shape.h"
#include "core/slots.h"
#include "core/waiting_line.h"

namespace plateau {

class LiveBatch {
 public:
  LiveBatch(const Shape& shape, Model& model, Grammars& grammars, const WaitingLine& waiting);
  static size_t bytes_for(const Shape& shape, const Grammars& grammars);

  // Opens a lease for the job, if it can have its slots and the pool can take it. Then call `admit`.
  bool try_lease(const Request& request);
  Job& admit(std::unique_ptr<const Request> request);
  // Resets the job's slots. First, its prefix may be kept.
  Receipt retire(Job& job);
  // Once nothing is held: checks that the model holds no cell either, then clears the pool whole.
  void audit_if_drained();

  // In order of admission.
  std::span<Job* const> jobs() const { return running_; }
  // Null if no such job runs.
  Job* find(JobId id) const;
  Ledger& ledger() { return ledger_; }
  KeptPrefixes& kept() { return kept_; }
  const AnswerForecast& forecast() const { return forecast_; }
  // Fills in what the jobs and the kept prefixes hold.
  void describe(Stats& stats) const;

 private:
  bool needs_checkpoint(const Request& request) const {
    return shape_.has_states && request.probe_tokens > 0;
  }
  int slots_used() const;
  // Kept prefixes give up their sequences, if the job may have as many as it needs.
  bool free_sequences_for(const Request& request);
  Sequence* start_sequence(SequenceId id, const Request& request, int index);
  void release(SequenceId id, Receipt& receipt);

  Shape shape_;
  Model& model_;
  Grammars& grammars_;
  Slots slots_;
  Ledger ledger_;
  AnswerForecast forecast_;
  // By the id of the lease.
  std::vector<Job> jobs_;
  std::vector<Job*> running_;
  KeptPrefixes kept_;
  bool audited_ = true;
  int64_t audit_failures_ = 0;
};

}  // namespace plateau
