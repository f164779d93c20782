// When to park a prefix that is only cells. Any leading part of a job's cells can be shared at any time, so
// nothing is parked until the job ends, and a parked prefix goes as soon as the next job holds it.
#pragma once

#include "core/parking.h"

namespace plateau {

class CellParking final : public Parking {
 public:
  using Parking::Parking;

  void on_start(const Job& job) override { unpark_for(*job.request); }
  void on_end(const Job& job) override;
  void on_withdrawal(const Request& request) override { unpark_for(request); }
  void on_series_end(SeriesId series) override;

 private:
  // With no series, it is for one waiting job. With one, it is for whichever job comes after its own.
  static bool is_for(const Parked& parked, const Request& request);
  void park_for_waiting_jobs(const Job& job);
  void park_for_series(const Job& job);
  void unpark_for(const Request& request);
};

}  // namespace plateau
