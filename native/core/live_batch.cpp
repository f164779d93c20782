#include "core/live_batch.h"

#include <algorithm>

#include "core/beam_search.h"

namespace plateau {
namespace {

// A scored prompt keeps this much of its scores for others, and can be shared only as far as they reach.
constexpr size_t kKeptScoreBytes = 256 << 10;
// A shorter prefix is quicker to compute again than to look after.
constexpr int kLeastParkedCells = 16;
// How far down the waiting line a prefix looks for a job that could use it.
constexpr size_t kParkingSearchDepth = 256;

size_t arena_bytes(const Shape& shape, const Grammars& grammars) {
  const size_t lists = Arena::bytes_for<SequenceId>(shape.slots) + Arena::bytes_for<Sequence*>(shape.slots);
  if (shape.embeds()) {
    const size_t parked_tokens = shape.prefix_sharing ? Arena::bytes_for<Token>(shape.context) : 0;
    return lists + Arena::bytes_for<Sequence>(1) + Arena::bytes_for<float>(shape.vector_width) +
           parked_tokens;
  }
  const size_t all_scores = shape.context * Scores::row_bytes(shape.max_top_logprobs);
  const size_t job = lists + Scores::arena_bytes(0, 0) + std::min(all_scores, kKeptScoreBytes);
  const size_t sequence = Arena::bytes_for<Sequence>(1) + Arena::bytes_for<Token>(shape.context) +
                          Arena::bytes_for<int>(kMaxStops);
  return job + sequence + std::max(grammars.max_arena_bytes(), BeamSearch::arena_bytes(shape));
}

}  // namespace

LiveBatch::LiveBatch(const Shape& shape, Model& model, Grammars& grammars)
    : shape_(shape),
      model_(model),
      grammars_(grammars),
      slots_(shape.sequences(), arena_bytes(shape, grammars), model),
      ledger_(shape, model),
      jobs_(shape.sequences()) {
  running_.reserve(shape.slots);
  parked_.reserve(kSpareSequences);
}

size_t LiveBatch::bytes_for(const Shape& shape, const Grammars& grammars) {
  return shape.sequences() * (arena_bytes(shape, grammars) + sizeof(Job)) + Ledger::bytes_for(shape);
}

template <typename Predicate>
void LiveBatch::unpark_if(Predicate goes) {
  for (const Parked& parked : parked_) {
    if (!goes(parked)) continue;
    ledger_.close(parked.id);
    slots_.release(parked.id);
    leaking_ |= slots_.kv_bytes_held(parked.id) > 0;
  }
  std::erase_if(parked_, goes);
}

Claim LiveBatch::claim_of(const Request& request) const {
  const std::optional<Token>& start = model_.traits().decoder_start;
  const auto prefix = start ? std::span(&*start, 1) : std::span(request.prompt);
  size_t shareable = shape_.prefix_sharing ? prefix.size() - 1 : 0;
  if (request.prompt_logprobs) {
    shareable = std::min(shareable, kKeptScoreBytes / Scores::row_bytes(*request.prompt_logprobs));
  }
  return {.prefix = prefix,
          .answer_cells = request.sequences() * request.longest_answer(),
          .shareable = static_cast<int>(shareable),
          .owner = request.owner,
          .adapter = request.adapter,
          .scoring = request.prompt_logprobs};
}

// A stalled job comes before any new one, or a stream of small jobs could take its cells for ever.
bool LiveBatch::has_room_for_answers(const Request& request, int64_t prefix_cells) const {
  int64_t expected = prefix_cells + forecast_.cells_for(request);
  for (const Job* job : running_) {
    if (job->stalled) return false;
    expected += std::max<int64_t>(0, forecast_.cells_for(*job->request) - ledger_.granted(job->lease()));
  }
  return expected <= ledger_.free_cells();
}

bool LiveBatch::try_lease(const Request& request, bool is_first) {
  if (must_drain() || slots_used_ + request.sequences() > shape_.slots) return false;
  const Claim claim = claim_of(request);
  for (;;) {
    const Ledger::Match match = ledger_.best_match(claim);
    if (has_room_for_answers(request, claim.prefix_cells() - match.cells) &&
        ledger_.try_open(slots_.first_free(), claim, match)) {
      return true;
    }
    // While jobs run, room will come without the loss of the prefix that this job would use.
    const auto spare = std::find_if(parked_.rbegin(), parked_.rend(), [&](const Parked& parked) {
      return parked.id != match.source || running_.empty();
    });
    if (!is_first || spare == parked_.rend()) return false;
    unpark_if([id = spare->id](const Parked& parked) { return parked.id == id; });
  }
}

// The first free slot, for which a lease has just been opened.
SequenceId LiveBatch::take_leased_slot() {
  const SequenceId id = slots_.take();
  const Claim& claim = ledger_.claim(id);
  if (claim.scoring)
    ledger_.keep_scores_in(id, Scores::take(slots_.arena(id), claim.shareable, *claim.scoring));
  return id;
}

Sequence* LiveBatch::start_sequence(SequenceId id, const Request& request, int index) {
  Arena& arena = slots_.arena(id);
  Sequence& sequence = arena.take<Sequence>(1)[0];
  sequence.id = id;
  sequence.tokens = arena.take<Token>(request.longest_answer());
  sequence.random = Random(request.sampling.seed, index);
  sequence.text = TextScanner(request.stops, arena.take<int>(request.stops.size()));
  if (!request.grammar.empty()) sequence.constraint = grammars_.start(request.grammar, arena);
  return &sequence;
}

Job& LiveBatch::admit(std::unique_ptr<const Request> request) {
  const int count = request->sequences();
  const SequenceId lease = take_leased_slot();
  const Claim& claim = ledger_.claim(lease);

  Job& job = jobs_[lease];
  job.prefix = claim.prefix;
  job.first_buffer_bytes = model_.buffer_bytes();
  const int last = static_cast<int>(claim.prefix.size()) - 1;
  job.prefill_cells = request->max_tokens > 0 || shape_.embeds() ? last + 1 : claim.scoring ? last : 0;
  job.ids = slots_.arena(lease).take<SequenceId>(count);
  job.sequences = slots_.arena(lease).take<Sequence*>(count);
  for (int index = 0; index < count; ++index) {
    job.ids[index] = index == 0 ? lease : slots_.take();
    job.sequences[index] = start_sequence(job.ids[index], *request, index);
  }
  if (shape_.pooling == Pooling::kMean) job.vector = slots_.arena(lease).take<float>(shape_.vector_width);
  job.request = std::move(request);
  if (job.request->beams > 1) job.beams = BeamSearch::start(job, slots_);

  running_.push_back(&job);
  slots_used_ += count;
  audited_ = false;
  return job;
}

// It fails if a running job counts on these cells to finish.
bool LiveBatch::try_park(SequenceId lease, int cells, Parked parked) {
  Claim claim = ledger_.claim(lease);
  claim.shareable = cells;
  claim.answer_cells = 0;
  claim.parked = true;
  if (!ledger_.try_open(slots_.first_free(), claim, {lease, cells})) return false;
  parked.id = take_leased_slot();
  // One token more, because a cell's score is that of the token after it.
  ledger_.keep_tokens_in(parked.id, slots_.arena(parked.id).take<Token>(cells + 1));
  ledger_.catch_up(parked.id);
  parked_.push_back(parked);
  return true;
}

void LiveBatch::park_for_waiting_jobs(const Job& job, const WaitingLine& waiting) {
  const SequenceId lease = job.lease();
  const auto entries = waiting.entries_of(job.request->owner);
  for (const WaitingLine::Entry& entry : entries.first(std::min(entries.size(), kParkingSearchDepth))) {
    if (!can_park()) return;
    const Claim claim = claim_of(*entry.request);
    const int cells = std::min(common_cells(claim, ledger_.claim(lease)), ledger_.computed(lease));
    if (cells < kLeastParkedCells || cells < ledger_.best_match(claim, lease).cells + kLeastParkedCells)
      continue;
    unpark(*entry.request);
    if (!try_park(lease, cells, {entry.request->id})) return;
  }
}

// Only the latest job does this: among sorted prompts, it is the one that shares most with the next.
void LiveBatch::park_for_series(const Job& job, const WaitingLine& waiting) {
  const Parked parked{job.request->id, job.request->series};
  const int cells = std::min(ledger_.claim(job.lease()).shareable, ledger_.computed(job.lease()));
  if (parked.series == kNoSeries || cells < kLeastParkedCells || !can_park()) return;
  const auto runs_later = [&](const Job* other) { return parked.is_for(*other->request); };
  const auto waits = [&](const WaitingLine::Entry& entry) { return parked.is_for(*entry.request); };
  const auto has_parked = [&](const Parked& other) { return other.series == parked.series; };
  if (std::ranges::none_of(running_, runs_later) &&
      std::ranges::none_of(waiting.entries_of(job.request->owner), waits) &&
      std::ranges::none_of(parked_, has_parked)) {
    try_park(job.lease(), cells, parked);
  }
}

void LiveBatch::unpark(const Request& request) {
  unpark_if([&](const Parked& parked) { return parked.is_for(request); });
}

void LiveBatch::unpark_series(SeriesId series) {
  unpark_if([&](const Parked& parked) { return parked.series == series; });
}

Receipt LiveBatch::retire(Job& job, const WaitingLine& waiting) {
  const SequenceId lease = job.lease();
  Receipt receipt;
  if (shape_.pooling != Pooling::kWholePrompt) {
    receipt.kv_tokens_shared = job.shared_cells;
    receipt.kv_tokens_reserved =
        std::ssize(job.prefix) + ledger_.claim(lease).answer_cells - job.shared_cells;
    receipt.kv_tokens_peak = ledger_.computed(lease) - job.shared_cells + job.peak_answer_cells;
    receipt.kv_bytes_peak = receipt.kv_tokens_peak * model_.traits().cell_bytes;
  }

  if (job.outcome && job.outcome->ending == Ending::kCompleted && job.request->max_tokens > 0) {
    for (const Sequence* sequence : job.sequences) forecast_.record(sequence->generated);
  }
  tainted_ |= job.outcome && job.outcome->code == kInvalidLogits.code;
  ledger_.stop_growing(lease);
  park_for_waiting_jobs(job, waiting);
  park_for_series(job, waiting);
  ledger_.close(lease);
  // Backwards, because the first arena holds the list of ids.
  for (size_t index = job.ids.size(); index-- > 0;) {
    const SequenceId id = job.ids[index];
    receipt.scratch_bytes_peak += static_cast<int64_t>(slots_.arena(id).used_bytes());
    slots_.release(id);
    receipt.retained_bytes += slots_.kv_bytes_held(id);
    --slots_used_;
  }
  leaking_ |= receipt.retained_bytes > 0;
  // A buffer never shrinks, so what it gained while the job ran stays.
  receipt.retained_bytes += model_.buffer_bytes() - job.first_buffer_bytes;
  running_.erase(std::find(running_.begin(), running_.end(), &job));
  job = {};
  return receipt;
}

void LiveBatch::audit_if_drained() {
  if (must_drain()) unpark_if([](const Parked&) { return true; });
  if (audited_ || !running_.empty() || !parked_.empty()) return;
  check(ledger_.free_cells() == shape_.kv_tokens && slots_used_ == 0, "a drained live batch has no lease");
  for (SequenceId id = 0; id < slots_.size(); ++id) leaking_ |= slots_.kv_bytes_held(id) > 0;
  if (leaking_) ++audit_failures_;
  if (tainted_)
    model_.erase();
  else
    model_.clear();
  leaking_ = tainted_ = false;
  audited_ = true;
}

int64_t LiveBatch::cells_used() const {
  int64_t cells = ledger_.prefix_cells();
  for (const Job* job : running_) cells += job->answer_cells;
  return cells;
}

}  // namespace plateau
