#include "core/engine.h"

#include <algorithm>

#include "core/next_tokens.h"
#include "core/pooling.h"
#include "core/prober.h"
#include "core/refusal.h"

namespace plateau {
namespace {

constexpr Outcome kCancelled{Ending::kCancelled};
constexpr Outcome kStepFailed{Ending::kFailed, "decode_failed",
                              "The model failed in a step that held this job."};
constexpr Outcome kLineFull{Ending::kFailed, "engine_full", "Too many jobs are waiting in the engine."};

size_t most_jobs(const Shape& shape) { return WaitingLine::kCapacity + shape.slots; }

}  // namespace

Engine::Engine(const Shape& shape, Model& model, Grammars& grammars, Listener& listener, Workers& workers)
    : shape_(shape),
      model_(model),
      grammars_(grammars),
      listener_(listener),
      owners_(most_jobs(shape)),
      waiting_(owners_),
      live_(shape, model, grammars, waiting_),
      images_(shape, model.tower(), live_.ledger(), listener),
      scheduler_(shape, model.traits().batch_invariant && !shape.has_states),
      generator_(shape, model, listener, workers) {
  wave_.reserve(shape.slots);
}

size_t Engine::bytes_for(const Shape& shape, const Vocabulary& vocabulary, const Grammars& grammars) {
  return most_jobs(shape) * sizeof(Owners::Account) + WaitingLine::kCapacity * sizeof(WaitingLine::Entry) +
         LiveBatch::bytes_for(shape, grammars) + ImageEncoder::bytes_for(shape) +
         Scheduler::bytes_for(shape) + Generator::bytes_for(shape, vocabulary) +
         shape.slots * sizeof(EncoderInput);
}

void Engine::submit(std::unique_ptr<const Request> request) {
  if (const auto refusal = refusal_of(*request, shape_, model_, grammars_)) {
    listener_.ended(request->id, {Ending::kRefused, refusal->code, refusal->message}, {});
  } else if (waiting_.full()) {
    listener_.ended(request->id, kLineFull, {});
  } else {
    live_.kept().on_arrival(*request);
    waiting_.add(std::move(request));
  }
}

void Engine::cancel(JobId id) {
  if (const auto request = waiting_.withdraw(id)) {
    live_.kept().on_departure(*request);
    listener_.ended(id, kCancelled, {});
  }
  if (Job* job = live_.find(id)) job->outcome = kCancelled;
  retire_ended();
}

void Engine::probe(JobId id, Probes probes) {
  Job* job = live_.find(id);
  if (job != nullptr && job->awaits_probes) start_probes(*job, std::move(probes), model_);
  retire_ended();
}

void Engine::end_scope(ScopeId scope) {
  live_.kept().on_scope_end(scope);
  live_.audit_if_drained();
}

void Engine::set_time(Milliseconds now) {
  live_.kept().set_time(now);
  live_.audit_if_drained();
}

bool Engine::awaits_caller() const {
  const auto awaits = [&](const Job* job) { return job->awaits_probes || images_.awaits_pixels(*job); };
  return !live_.jobs().empty() && std::ranges::all_of(live_.jobs(), awaits);
}

void Engine::step() {
  images_.encode();
  const Step& step = scheduler_.choose(live_.jobs(), live_.ledger());
  live_.kept().yield_cells();
  run(step);
  // Followers take up new cells before the jobs that computed them can leave.
  for (Job* job : live_.jobs()) catch_up(*job);
  live_.kept().after_step();
  images_.after_step();
  generator_.propose(live_.jobs());
  for (Job* job : live_.jobs()) generate(*job);
  for (Job* job : live_.jobs()) owners_.on_step(*job);
  retire_ended();
  ++counts_.steps;
}

void Engine::admit() {
  if (model_.traits().decoder_start) return admit_wave();
  const auto gets_lease = [&](const WaitingLine::Entry* entry) { return live_.try_lease(*entry->request); };
  for (;;) {
    const auto candidates = waiting_.candidates();
    const auto next = std::ranges::find_if(candidates, gets_lease);
    if (next == candidates.end()) break;
    start(**next);
  }
  live_.kept().before_step();
  images_.ask_for_pixels(live_.jobs());
}

// The model keeps one encoder output, so jobs enter together, and the next ones wait until all have left.
void Engine::admit_wave() {
  if (!live_.jobs().empty() || waiting_.empty()) return;
  const int adapter = waiting_.candidates().front()->request->adapter;
  wave_.clear();
  for (int64_t room = shape_.step_tokens; !waiting_.empty();) {
    const WaitingLine::Entry& next = *waiting_.candidates().front();
    room -= std::ssize(next.request->prompt);
    if (room < 0 || next.request->adapter != adapter || !live_.try_lease(*next.request)) break;
    const Job& job = start(next);
    wave_.push_back({job.request->prompt, job.ids});
    // The prefill will count the decoder's start token, which is no part of the prompt.
    counts_.prompt_tokens_computed += std::ssize(job.request->prompt) - 1;
  }
  if (wave_.empty() || model_.encode(wave_, adapter)) return;
  for (Job* job : live_.jobs()) job->outcome = kStepFailed;
}

Job& Engine::start(const WaitingLine::Entry& entry) {
  Job& job = live_.admit(waiting_.start(entry));
  owners_.on_start(job, live_.forecast().cells_for(*job.request));
  listener_.admitted(job.request->id);
  catch_up(job);
  live_.kept().on_start(job);
  generator_.begin(job);
  return job;
}

void Engine::run(const Step& step) {
  if (step.tokens.empty()) return;
  const bool decoded = model_.decode(step.tokens, step.adapter);
  if (decoded && may_have_spread_nan(step, shape_.pooling, model_)) return run_again_apart(step);
  for (const Piece& piece : step.pieces) {
    const int logits_index = step.tokens[piece.last_index()].wants_logits ? piece.last_index() : kNoLogits;
    if (!decoded)
      piece.job->outcome = kStepFailed;
    else if (piece.sequence == nullptr)
      record_prefill(piece, logits_index);
    else
      record_answer(piece, logits_index);
  }
}

void Engine::run_again_apart(const Step& step) {
  for (const Piece& piece : step.pieces) {
    model_.truncate(piece.job->lease(), 0);
    piece.job->runs_alone = true;
  }
}

void Engine::record_prefill(const Piece& piece, int logits_index) {
  Job& job = *piece.job;
  Ledger& ledger = live_.ledger();
  if (job.request->prompt_logprobs)
    generator_.score_prompt(piece, ledger.computed(job.lease()), ledger.scores(job.lease()));
  // A failed job's cells and scores are not for others to take up.
  if (job.outcome) return;
  ledger.add_computed(job.lease(), piece.count);
  counts_.prompt_tokens_computed += piece.count;

  const bool is_last = ledger.computed(job.lease()) == std::ssize(job.prefix);
  if (shape_.embeds()) pool(piece, is_last, shape_.pooling, model_, listener_);
  if (!is_last) return;
  if (!job.request->next_tokens.empty())
    score_next_tokens(job, model_.logits(piece.last_index()), generator_.sampler(), listener_);
  for (Sequence* sequence : job.sequences) sequence->logits_index = logits_index;
}

void Engine::record_answer(const Piece& piece, int logits_index) {
  piece.sequence->fed += piece.count;
  piece.job->add_answer_cells(piece.count);
  if (piece.job->probes)
    score_probe(piece, model_, generator_.sampler(), listener_);
  else
    piece.sequence->logits_index = logits_index;
}

void Engine::catch_up(Job& job) {
  if (job.generating || job.outcome) return;
  Ledger& ledger = live_.ledger();
  const int before = ledger.computed(job.lease());
  ledger.catch_up(job.lease());
  if (job.checkpoint) job.checkpoint->save_if_reached(job.lease(), model_);
  const int after = ledger.computed(job.lease());
  if (after == before) return;
  job.shared_cells += after - before;
  counts_.prompt_tokens_shared += after - before;
  if (job.request->prompt_logprobs)
    listener_.prompt_scored(job.request->id, ledger.scores(job.lease()).rows(before, after));
}

void Engine::generate(Job& job) {
  if (job.outcome || job.probes || live_.ledger().computed(job.lease()) < job.prefill_cells) return;
  if (!job.generating) {
    for (const SequenceId id : job.ids.subspan(1)) {
      model_.share(job.lease(), id, 0, job.prefill_cells);
      model_.copy_state(job.lease(), id);
    }
    job.generating = true;
  }
  generator_.extend(job);
}

void Engine::retire_ended() {
  for (size_t index = 0; index < live_.jobs().size();) {
    Job& job = *live_.jobs()[index];
    if (const std::optional<Outcome> outcome = job.outcome) {
      const JobId id = job.request->id;
      owners_.on_end(job);
      images_.on_end(job);
      listener_.ended(id, *outcome, live_.retire(job));
    } else {
      ++index;
    }
  }
  live_.audit_if_drained();
}

Stats Engine::stats() const {
  Stats stats = counts_;
  stats.jobs_waiting = std::ssize(waiting_);
  live_.describe(stats);
  stats.scratch_bytes_used += static_cast<int64_t>(images_.used_bytes());
  stats.images_encoded = images_.images_encoded();
  stats.tokens_generated = generator_.tokens_generated();
  stats.draft_tokens_accepted = generator_.draft_tokens_accepted();
  return stats;
}

}  // namespace plateau
