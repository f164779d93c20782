#include "core/live_batch.h"

#include <algorithm>

#include "core/beam_search.h"

namespace plateau {
namespace {

// Checkpoints may take spare sequences and those of empty slots, but leave this many for kept prefixes. So
// a job that fills every slot can still have one.
constexpr int kLeftForPrefixes = kSpareSequences / 2;

size_t arena_bytes(const Shape& shape, const Grammars& grammars) {
  const size_t lists = Arena::bytes_for<SequenceId>(shape.slots) + Arena::bytes_for<Sequence*>(shape.slots);
  if (shape.embeds()) {
    const size_t kept_tokens = shape.prefix_sharing ? Arena::bytes_for<Token>(shape.context) : 0;
    return lists + Arena::bytes_for<Sequence>(1) + Arena::bytes_for<float>(shape.vector_width) + kept_tokens;
  }
  const size_t all_scores = shape.context * Scores::row_bytes(shape.max_top_logprobs);
  const size_t job = lists + Scores::arena_bytes(0, 0) + std::min(all_scores, kKeptScoreBytes);
  const size_t sequence = Arena::bytes_for<Sequence>(1) + Arena::bytes_for<Token>(shape.context) +
                          Arena::bytes_for<int>(kMaxStops);
  return job + sequence + std::max(grammars.max_arena_bytes(), BeamSearch::arena_bytes(shape));
}

}  // namespace

LiveBatch::LiveBatch(const Shape& shape, Model& model, Grammars& grammars, const WaitingLine& waiting)
    : shape_(shape),
      model_(model),
      grammars_(grammars),
      slots_(shape.sequences(), arena_bytes(shape, grammars), model),
      ledger_(shape, model),
      jobs_(shape.sequences()),
      kept_(shape_, model, slots_, ledger_, running_, waiting) {
  running_.reserve(shape.slots);
}

size_t LiveBatch::bytes_for(const Shape& shape, const Grammars& grammars) {
  return shape.sequences() * (arena_bytes(shape, grammars) + sizeof(Job)) + Ledger::bytes_for(shape) +
         KeptPrefixes::bytes_for(shape);
}

Job* LiveBatch::find(JobId id) const {
  const auto found = std::ranges::find(running_, id, [](const Job* job) { return job->request->id; });
  return found == running_.end() ? nullptr : *found;
}

int LiveBatch::slots_used() const {
  int slots = 0;
  for (const Job* job : running_) slots += job->request->sequences();
  return slots;
}

bool LiveBatch::free_sequences_for(const Request& request) {
  const int wanted = request.sequences() + (needs_checkpoint(request) ? 1 : 0);
  const int available = slots_.free() + kept_.size() - kLeftForPrefixes;
  if (slots_used() + request.sequences() > shape_.slots || wanted > available) return false;
  while (slots_.free() < wanted) kept_.yield_sequence();
  return true;
}

bool LiveBatch::try_lease(const Request& request) {
  // A stalled job comes before any new one, or a stream of small jobs could take its cells for ever.
  if (slots_.must_drain() || std::ranges::any_of(running_, &Job::stalled) || !free_sequences_for(request))
    return false;
  int64_t answer_cells = forecast_.cells_for(request);
  for (const Job* job : running_)
    answer_cells += std::max<int64_t>(0, forecast_.cells_for(*job->request) - ledger_.granted(job->lease()));
  const Claim claim = claim_of(request, shape_, model_.traits());
  const auto try_sharing = [&](Ledger::Among among) {
    return ledger_.try_open(slots_.first_free(), claim, ledger_.best_match(claim, among), answer_cells);
  };
  // A kept prefix may hold a second copy of a running job's cells. Following the job then takes less room.
  return try_sharing(Ledger::Among::kAll) || (!kept_.empty() && try_sharing(Ledger::Among::kJobs));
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
  const SequenceId lease = slots_.take();
  const Claim& claim = ledger_.claim(lease);
  ledger_.keep_scores_in(lease, slots_.arena(lease));

  Job& job = jobs_[lease];
  job.prefix = claim.prefix;
  job.first_buffer_bytes = model_.buffer_bytes();
  const int last = static_cast<int>(claim.prefix.size()) - 1;
  const bool reads_last = request->max_tokens > 0 || !request->next_tokens.empty() || shape_.embeds();
  job.prefill_cells = reads_last ? last + 1 : claim.scoring ? last : 0;
  job.ids = slots_.arena(lease).take<SequenceId>(count);
  job.sequences = slots_.arena(lease).take<Sequence*>(count);
  for (int index = 0; index < count; ++index) {
    job.ids[index] = index == 0 ? lease : slots_.take();
    job.sequences[index] = start_sequence(job.ids[index], *request, index);
  }
  if (needs_checkpoint(*request)) job.checkpoint.emplace(slots_.take(), last);
  if (shape_.pooling == Pooling::kMean) job.vector = slots_.arena(lease).take<float>(shape_.vector_width);
  job.request = std::move(request);
  if (job.request->beams > 1) job.beams = BeamSearch::start(job, slots_);

  running_.push_back(&job);
  audited_ = false;
  return job;
}

void LiveBatch::release(SequenceId id, Receipt& receipt) {
  receipt.state_bytes_reserved += model_.traits().state_bytes;
  receipt.scratch_bytes_peak += static_cast<int64_t>(slots_.arena(id).used_bytes());
  receipt.retained_bytes += slots_.release(id);
}

Receipt LiveBatch::retire(Job& job) {
  const SequenceId lease = job.lease();
  Receipt receipt;
  if (shape_.pooling != Pooling::kWholePrompt) {
    receipt.kv_tokens_shared = job.shared_cells;
    receipt.kv_tokens_reserved =
        std::ssize(job.prefix) + ledger_.claim(lease).answer_cells - job.shared_cells;
    receipt.kv_tokens_peak = ledger_.computed(lease) - job.shared_cells + job.peak_answer_cells;
    receipt.kv_bytes_peak = receipt.kv_tokens_peak * model_.traits().cell_bytes;
  }

  receipt.images_encoded = job.images.encoded;
  receipt.image_bytes_peak = static_cast<int64_t>(job.images.peak_bytes);

  if (job.has_completed() && job.request->max_tokens > 0) {
    for (const Sequence* sequence : job.sequences) forecast_.record(sequence->generated);
  }
  if (job.outcome && job.outcome->code == kInvalidLogits.code) slots_.taint();
  receipt.kv_tokens_kept = kept_.on_end(job);
  ledger_.close(lease);
  if (job.checkpoint) release(job.checkpoint->id(), receipt);
  // Backwards, because the first arena holds the list of ids.
  for (size_t index = job.ids.size(); index-- > 0;) release(job.ids[index], receipt);
  // A buffer never shrinks, so what it gained while the job ran stays.
  receipt.retained_bytes += model_.buffer_bytes() - job.first_buffer_bytes;
  running_.erase(std::ranges::find(running_, &job));
  job = {};
  return receipt;
}

void LiveBatch::audit_if_drained() {
  while (slots_.must_drain() && !kept_.empty()) kept_.yield_sequence();
  if (audited_ || !running_.empty() || !kept_.empty()) return;
  check(ledger_.free_cells() == shape_.kv_tokens && ledger_.kept_cells() == 0 && slots_.taken() == 0,
        "a drained live batch has no lease");
  if (!slots_.audit()) ++audit_failures_;
  audited_ = true;
}

void LiveBatch::describe(Stats& stats) const {
  stats.jobs_running = std::ssize(running_);
  stats.slots_used = slots_used();
  stats.kv_tokens_used = ledger_.prefix_cells();
  for (const Job* job : running_) stats.kv_tokens_used += job->answer_cells;
  stats.kv_tokens_kept = ledger_.kept_cells();
  stats.state_bytes_used = slots_.taken() * model_.traits().state_bytes;
  stats.scratch_bytes_used = static_cast<int64_t>(slots_.arena_bytes_used());
  stats.audit_failures = audit_failures_;
}

}  // namespace plateau
