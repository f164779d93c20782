// When to park a prefix that has a state. A state cannot be rewound, so a prefix can be shared only at a
// position where some sequence's state stands. It must therefore be parked before a job's prefill passes the
// fork, the position where another prompt parts from the job's. The parked lease then follows the prefill as
// far as the fork, as a job with that prefix would.
//
// It stays while any job in the engine starts with it, and after that until its series ends.
#pragma once

#include <optional>

#include "core/parking.h"

namespace plateau {

class StateParking final : public Parking {
 public:
  using Parking::Parking;

  void on_start(const Job& job) override;
  void before_step() override;
  void on_end(const Job& job) override { on_withdrawal(*job.request); }
  void on_withdrawal(const Request& request) override;
  void on_series_end(SeriesId series) override;

 private:
  // Does nothing if the job has passed the fork, or if that would save fewer than `least_saved` cells.
  void park_fork(const Job& job, int fork, int least_saved = 1);
  bool is_alone_in_series(const Job& job) const;
  std::optional<JobId> another_job_for(const Parked& parked) const;
  void unpark_unwanted();
};

}  // namespace plateau
