#include "core/cell_parking.h"

#include <algorithm>

namespace plateau {

bool CellParking::is_for(const Parked& parked, const Request& request) {
  return parked.series == kNoSeries ? request.id == parked.job
                                    : request.series == parked.series && request.id > parked.job;
}

void CellParking::on_end(const Job& job) {
  park_for_waiting_jobs(job);
  park_for_series(job);
}

void CellParking::on_series_end(SeriesId series) {
  unpark_if([&](const Parked& parked) { return parked.series == series; });
}

void CellParking::park_for_waiting_jobs(const Job& job) {
  const SequenceId lease = job.lease();
  for (const WaitingLine::Entry& entry : next_waiting(job.request->owner)) {
    if (!can_park()) return;
    const Claim claim = claim_of(*entry.request);
    const int cells = std::min(common_cells(claim, ledger_.claim(lease)), ledger_.computed(lease));
    if (cells < kLeastParkedCells || cells < ledger_.best_match(claim, lease).cells + kLeastParkedCells)
      continue;
    unpark_for(*entry.request);
    if (!try_park(lease, cells, {entry.request->id})) return;
  }
}

// Only the latest job does this: among sorted prompts, it is the one that shares most with the next.
void CellParking::park_for_series(const Job& job) {
  const Parked parked{job.request->id, job.request->series};
  const int cells = std::min(ledger_.claim(job.lease()).shareable, ledger_.computed(job.lease()));
  if (parked.series == kNoSeries || cells < kLeastParkedCells || !can_park()) return;
  const auto runs_later = [&](const Job* other) { return is_for(parked, *other->request); };
  const auto waits = [&](const WaitingLine::Entry& entry) { return is_for(parked, *entry.request); };
  const auto has_parked = [&](const Parked& other) { return other.series == parked.series; };
  if (std::ranges::none_of(running_, runs_later) &&
      std::ranges::none_of(waiting_.entries_of(job.request->owner), waits) &&
      std::ranges::none_of(parked_, has_parked)) {
    try_park(job.lease(), cells, parked);
  }
}

void CellParking::unpark_for(const Request& request) {
  unpark_if([&](const Parked& parked) { return is_for(parked, request); });
}

}  // namespace plateau
