#include "core/state_parking.h"

#include <algorithm>

namespace plateau {

void StateParking::on_start(const Job& job) {
  const Request& request = *job.request;
  const Claim& claim = ledger_.claim(job.lease());
  const bool in_series = request.series != kNoSeries;
  for (Parked& parked : parked_) {
    if (!starts_with(claim, parked)) continue;
    parked = {request.id, in_series ? request.series : parked.series, false, parked.id};
  }

  // The fork that the caller foresees.
  Claim foreseen = claim;
  foreseen.prefix = claim.prefix.first(std::min<size_t>(request.fork, claim.prefix.size()));
  park_fork(job, common_cells(claim, foreseen));
  // Where two prompts have parted, a third is likely to. Outside a series that is only a guess.
  park_fork(job, ledger_.longest_common(job.lease()), in_series ? 1 : kLeastParkedCells);
  // The next job of the series needs this one's tokens to find its fork.
  if (in_series && is_alone_in_series(job)) park_fork(job, claim.shareable, kLeastParkedCells);
}

// Each job in its prefill looks once at each waiting job of its owner.
void StateParking::before_step() {
  for (Job* job : running_) {
    if (job->generating || job->arrivals_seen == waiting_.arrivals()) continue;
    for (const WaitingLine::Entry& entry : next_waiting(job->request->owner)) {
      if (entry.arrival < job->arrivals_seen) continue;
      park_fork(*job, common_cells(ledger_.claim(job->lease()), claim_of(*entry.request)));
    }
    job->arrivals_seen = waiting_.arrivals();
  }
}

void StateParking::park_fork(const Job& job, int fork, int least_saved) {
  const int saved = cells_saved(job.lease(), fork);
  if (fork < ledger_.computed(job.lease()) || saved < least_saved) return;
  if (!can_park() && !parked_.empty() && (least().idle || cells_saved(least()) < saved)) unpark_least();
  if (can_park()) try_park(job.lease(), fork, {job.request->id, job.request->series});
}

bool StateParking::is_alone_in_series(const Job& job) const {
  const SeriesId series = job.request->series;
  const auto runs = [&](const Job* other) { return other != &job && other->request->series == series; };
  const auto waits = [&](const WaitingLine::Entry& entry) { return entry.request->series == series; };
  return std::ranges::none_of(running_, runs) &&
         std::ranges::none_of(next_waiting(job.request->owner), waits);
}

// What was kept for this job passes to another that starts with it.
void StateParking::on_withdrawal(const Request& request) {
  for (Parked& parked : parked_) {
    if (parked.job != request.id) continue;
    const std::optional<JobId> next = another_job_for(parked);
    parked.job = next.value_or(parked.job);
    parked.idle = !next;
  }
  unpark_unwanted();
}

void StateParking::on_series_end(SeriesId series) {
  for (Parked& parked : parked_) {
    if (parked.series == series) parked.series = kNoSeries;
  }
  unpark_unwanted();
}

std::optional<JobId> StateParking::another_job_for(const Parked& parked) const {
  for (const WaitingLine::Entry& entry : next_waiting(ledger_.claim(parked.id).owner)) {
    if (starts_with(claim_of(*entry.request), parked)) return entry.request->id;
  }
  for (const Job* job : running_) {
    if (job->request->id != parked.job && starts_with(ledger_.claim(job->lease()), parked))
      return job->request->id;
  }
  return std::nullopt;
}

void StateParking::unpark_unwanted() {
  unpark_if([](const Parked& parked) { return parked.idle && parked.series == kNoSeries; });
}

}  // namespace plateau
