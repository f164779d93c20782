#include "core/kept_prefixes.h"

#include <algorithm>
#include <tuple>

#include "core/check.h"

namespace plateau {
namespace {

constexpr size_t kSearchDepth = 256;
// A shorter prefix is quicker to compute again than to look after.
constexpr int kLeastCells = 16;
// Stands for the last use of a prefix once a newer one has taken its place, so that it is dropped first.
constexpr uint64_t kReplaced = 0;

}  // namespace

KeptPrefixes::KeptPrefixes(const Shape& shape, const Model& model, Slots& slots, Ledger& ledger,
                           const std::vector<Job*>& running, const WaitingLine& waiting)
    : shape_(shape), model_(model), slots_(slots), ledger_(ledger), running_(running), waiting_(waiting) {
  kept_.reserve(shape.sequences());
}

void KeptPrefixes::on_arrival(const Request& request) {
  if (kept_.empty()) return;
  const Ledger::Match match = ledger_.best_match(claim_of(request), Ledger::Among::kAll);
  const auto kept = std::ranges::find(kept_, match.source, &Kept::id);
  if (kept != kept_.end() && match.cells >= std::min(kLeastCells, cells_of(*kept))) kept->last_use = ++uses_;
}

void KeptPrefixes::on_start(const Job& job) {
  const Request& request = *job.request;
  const bool in_scope = request.scope != kNoScope;
  ++uses_;
  for (Kept& kept : kept_) {
    if (continues(job, kept)) {
      kept.last_use = kReplaced;
      continue;
    }
    const bool is_earlier_row = in_scope && kept.scope == request.scope;
    if (!shape_.has_states) {
      // The job now holds the cells itself.
      if (kept.job == request.id) kept.job.reset();
      if (is_earlier_row) kept.scope = kNoScope;
    } else if (starts_with(ledger_.claim(job.lease()), kept)) {
      kept.job = request.id;
      kept.last_use = uses_;
      if (in_scope) kept.scope = request.scope;
    } else if (is_earlier_row) {
      kept.last_use = kReplaced;
    }
  }
  if (shape_.has_states)
    keep_likely_forks(job);
  else
    drop_unneeded();
}

// Each job in its prefill looks once at each waiting job of its owner.
void KeptPrefixes::before_step() {
  if (!shape_.has_states) return;
  for (Job* job : running_) {
    if (job->generating || job->arrivals_seen == waiting_.arrivals()) continue;
    for (const WaitingLine::Entry& entry : next_waiting(job->request->owner)) {
      if (entry.arrival < job->arrivals_seen) continue;
      keep_fork(*job, common_cells(ledger_.claim(job->lease()), claim_of(*entry.request)));
    }
    job->arrivals_seen = waiting_.arrivals();
  }
}

void KeptPrefixes::after_step() {
  for (const Kept& kept : kept_) {
    if (ledger_.computed(kept.id) < cells_of(kept)) ledger_.catch_up(kept.id);
  }
}

int KeptPrefixes::on_end(const Job& job) {
  if (!shape_.has_states) {
    keep_for_waiting_jobs(job);
    keep_for_scope(job);
  }
  const int cells = job.has_completed() && job.request->keep_ms > 0 ? keep_for_time(job) : 0;
  on_departure(*job.request);
  return cells;
}

void KeptPrefixes::on_departure(const Request& request) {
  for (Kept& kept : kept_) {
    if (kept.job == request.id) kept.job = another_job_for(kept);
  }
  drop_unneeded();
}

void KeptPrefixes::on_scope_end(ScopeId scope) {
  for (Kept& kept : kept_) {
    if (kept.scope == scope) kept.scope = kNoScope;
  }
  drop_unneeded();
}

void KeptPrefixes::set_time(Milliseconds now) {
  now_ = now;
  drop_unneeded();
}

void KeptPrefixes::keep_likely_forks(const Job& job) {
  const Request& request = *job.request;
  const Claim& claim = ledger_.claim(job.lease());
  const bool in_scope = request.scope != kNoScope;
  Claim foreseen = claim;
  foreseen.prefix = claim.prefix.first(std::min<size_t>(request.fork, claim.prefix.size()));
  keep_fork(job, common_cells(claim, foreseen));
  // Where two prompts have parted, a third is likely to. Outside a scope that is only a guess.
  keep_fork(job, ledger_.most_in_common(claim, job.lease()), in_scope ? 1 : kLeastCells);
  // The next job of the scope needs this one's tokens to find its fork.
  if (in_scope && !scope_has_other(job, 0)) keep_fork(job, claim.shareable, kLeastCells);
  if (request.keep_ms > 0) keep_fork(job, turn_end_of(job), 1, turn_end_of(job));
}

void KeptPrefixes::keep_fork(const Job& job, int fork, int least_saved, int turn_end) {
  if (fork >= ledger_.computed(job.lease()) && cells_saved(job.lease(), fork) >= least_saved)
    try_keep(job, fork, {.job = job.request->id, .scope = job.request->scope, .turn_end = turn_end});
}

void KeptPrefixes::keep_for_waiting_jobs(const Job& job) {
  const SequenceId lease = job.lease();
  for (const WaitingLine::Entry& entry : next_waiting(job.request->owner)) {
    const Claim claim = claim_of(*entry.request);
    const int cells = std::min(common_cells(claim, ledger_.claim(lease)), ledger_.computed(lease));
    if (cells < kLeastCells) continue;
    const int gain = cells - ledger_.most_in_common(claim, lease);
    if (gain >= kLeastCells && !try_keep(job, cells, {.job = entry.request->id})) return;
  }
}

// Only the latest job does this: among sorted prompts, it is the one that shares most with the next.
void KeptPrefixes::keep_for_scope(const Job& job) {
  const ScopeId scope = job.request->scope;
  const int cells = shareable_now(job);
  if (scope != kNoScope && cells >= kLeastCells && std::ranges::count(kept_, scope, &Kept::scope) == 0 &&
      !scope_has_other(job, job.request->id)) {
    try_keep(job, cells, {.scope = scope});
  }
}

int KeptPrefixes::keep_for_time(const Job& job) {
  const Request& request = *job.request;
  const Claim& claim = ledger_.claim(job.lease());
  const Milliseconds until = now_ + request.keep_ms;
  // The state that the job started from, and those that its prefill has left since.
  const auto is_its_state = [&](const Kept& kept) {
    return shape_.has_states && starts_with(claim, kept) && !continues(job, kept) &&
           cells_of(kept) >= job.shared_cells && ledger_.computed(kept.id) == cells_of(kept);
  };
  int longest = 0;
  ++uses_;
  for (Kept& kept : kept_) {
    if (!is_its_state(kept)) continue;
    kept.until = std::max(kept.until, until);
    kept.last_use = uses_;
    longest = std::max(longest, cells_of(kept));
  }
  // Beams and probes have written over the answer's cells, and a scored prompt has no scores for them.
  const bool has_answer = claim.shareable > 0 && request.max_tokens > 0 && request.beams == 1 &&
                          request.probe_tokens == 0 && !claim.scoring;
  // A state cannot go back to the prompt's end.
  const int prompt_cells = shape_.has_states ? 0 : shareable_now(job);
  const int cells = has_answer ? job.prefill_cells + job.sequences[0]->fed : prompt_cells;
  return cells > 0 && try_keep(job, cells, {.until = until, .turn_end = turn_end_of(job)}) ? cells : longest;
}

bool KeptPrefixes::try_keep(const Job& job, int cells, Kept kept) {
  const SequenceId lease = job.lease();
  if (slots_.must_drain()) return false;
  // Beyond the spare sequences, it may borrow those of empty slots that no waiting job is about to take.
  if (slots_.free() <= (size() < shape_.spare_sequences() ? 0 : std::ssize(waiting_))) {
    const Kept& other = next_to_drop(Need::kSequence);
    const bool saves_more = cells_saved(lease, cells) > cells_saved(other.id, cells_of(other));
    if (other.is_wanted() && !(kept.is_wanted() && saves_more)) return false;
    drop(other.id);
  }
  kept.id = slots_.take();
  kept.last_use = uses_;
  kept_.push_back(kept);
  // One token more, because a cell's score is that of the token after it.
  const std::span<Token> tokens = slots_.arena(kept.id).take<Token>(cells + 1);
  const auto prompt = job.prefix.first(std::min(tokens.size(), job.prefix.size()));
  std::ranges::copy(job.sequences[0]->tokens.first(tokens.size() - prompt.size()),
                    std::ranges::copy(prompt, tokens.begin()).out);
  ledger_.keep(kept.id, lease, tokens, slots_.arena(kept.id));
  return true;
}

void KeptPrefixes::drop(SequenceId id) {
  ledger_.close(id);
  slots_.release(id);
  kept_.erase(std::ranges::find(kept_, id, &Kept::id));
}

void KeptPrefixes::drop_unneeded() {
  for (size_t index = kept_.size(); index-- > 0;) {
    const Kept& kept = kept_[index];
    if (!kept.job && kept.scope == kNoScope && kept.until <= now_) drop(kept.id);
  }
}

void KeptPrefixes::yield_cells() {
  while (ledger_.kept_cells() > ledger_.free_cells()) drop(next_to_drop(Need::kCells).id);
}

// The least recently used goes first. Those that jobs want go last, and of them the one that saves least.
const KeptPrefixes::Kept& KeptPrefixes::next_to_drop(Need need) const {
  check(!kept_.empty(), "a kept prefix holds whatever no job has and is not free");
  return *std::ranges::min_element(kept_, {}, [&](const Kept& kept) {
    const bool frees_nothing = need == Need::kCells && ledger_.own_cells(kept.id, Ledger::Among::kJobs) == 0;
    return std::tuple(frees_nothing, kept.is_wanted(), kept.is_wanted() ? 0 : kept.last_use,
                      cells_saved(kept.id, cells_of(kept)));
  });
}

int KeptPrefixes::shareable_now(const Job& job) const {
  return std::min(ledger_.claim(job.lease()).shareable, ledger_.computed(job.lease()));
}

bool KeptPrefixes::starts_with(const Claim& claim, const Kept& kept) const {
  return common_cells(claim, ledger_.claim(kept.id)) == cells_of(kept);
}

int KeptPrefixes::cells_saved(SequenceId lease, int cells) const {
  int longest = 0;
  for (const Kept& other : kept_) {
    const int held = cells_of(other);
    if (held <= cells && ledger_.common(lease, other.id) == held) longest = std::max(longest, held);
  }
  return cells - longest;
}

// A template may write an earlier answer, and the lines that opened it, otherwise than they were generated.
// So the next turn is sure to share only as far as the token that ended the prompt's last message.
int KeptPrefixes::turn_end_of(const Job& job) const {
  const int shareable = ledger_.claim(job.lease()).shareable;
  int end = shareable;
  const auto ends_turn = [&](Token token) {
    return !is_placeholder(token) && model_.vocabulary().is_end(token);
  };
  while (end > 0 && !ends_turn(job.prefix[end - 1])) --end;
  return end > 0 ? end : shareable;
}

bool KeptPrefixes::continues(const Job& job, const Kept& kept) const {
  return job.request->keep_ms > 0 && kept.turn_end > 0 &&
         common_cells(ledger_.claim(job.lease()), ledger_.claim(kept.id)) >= kept.turn_end &&
         kept.turn_end < turn_end_of(job);
}

std::span<const WaitingLine::Entry> KeptPrefixes::next_waiting(OwnerId owner) const {
  const auto entries = waiting_.entries_of(owner);
  return entries.first(std::min(entries.size(), kSearchDepth));
}

bool KeptPrefixes::scope_has_other(const Job& job, JobId after) const {
  const auto is_other = [&](const auto& request) {
    return request->scope == job.request->scope && request->id > after && request != job.request;
  };
  return std::ranges::any_of(running_, is_other, &Job::request) ||
         std::ranges::any_of(waiting_.entries_of(job.request->owner), is_other, &WaitingLine::Entry::request);
}

std::optional<JobId> KeptPrefixes::another_job_for(const Kept& kept) const {
  for (const WaitingLine::Entry& entry : next_waiting(ledger_.claim(kept.id).owner)) {
    if (starts_with(claim_of(*entry.request), kept)) return entry.request->id;
  }
  for (const Job* job : running_) {
    if (job->request->id != kept.job && starts_with(ledger_.claim(job->lease()), kept))
      return job->request->id;
  }
  return std::nullopt;
}

}  // namespace plateau
