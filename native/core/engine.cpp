#include "core/engine.h"

#include <algorithm>

#include "core/refusal.h"

namespace plateau {
namespace {

constexpr Outcome kCancelled{Ending::kCancelled};
constexpr Outcome kStepFailed{Ending::kFailed, "decode_failed",
                              "The model failed in a step that held this job."};
constexpr Outcome kLineFull{Ending::kFailed, "engine_full", "Too many jobs are waiting in the engine."};

}  // namespace

Engine::Engine(const Shape& shape, Model& model, Grammars& grammars, Listener& listener)
    : shape_(shape),
      model_(model),
      grammars_(grammars),
      listener_(listener),
      live_(shape, model, grammars),
      scheduler_(shape),
      generator_(shape, model, listener) {
  wave_.reserve(shape.slots);
}

size_t Engine::bytes_for(const Shape& shape, const Vocabulary& vocabulary, const Grammars& grammars) {
  return WaitingLine::kCapacity * sizeof(WaitingLine::Entry) + LiveBatch::bytes_for(shape, grammars) +
         Scheduler::bytes_for(shape) + Generator::bytes_for(shape, vocabulary) +
         shape.slots * sizeof(EncoderInput);
}

void Engine::submit(std::unique_ptr<const Request> request) {
  if (const auto refusal = refusal_of(*request, shape_, model_, grammars_)) {
    listener_.ended(request->id, {Ending::kRefused, refusal->code, refusal->message}, {});
  } else if (waiting_.full()) {
    listener_.ended(request->id, kLineFull, {});
  } else {
    waiting_.add(std::move(request));
  }
}

void Engine::cancel(JobId id) {
  if (const auto request = waiting_.take(id)) {
    live_.unpark(*request);
    listener_.ended(id, kCancelled, {});
  }
  for (Job* job : live_.jobs()) {
    if (job->request->id == id) job->outcome = kCancelled;
  }
  retire_ended();
}

void Engine::step() {
  run(scheduler_.choose(live_.jobs(), live_.ledger()));
  // Followers take up new cells before the jobs that computed them can leave.
  for (Job* job : live_.jobs()) catch_up(*job);
  for (Job* job : live_.jobs()) advance(*job);
  retire_ended();
  ++counts_.steps;
}

void Engine::admit() {
  if (model_.traits().decoder_start) return admit_wave();
  while (!waiting_.empty() && live_.make_room_for(waiting_.next())) admit_next();
}

// The model keeps one encoder output, so jobs enter together, and the next ones wait until all have left.
void Engine::admit_wave() {
  if (!live_.jobs().empty()) return;
  const int adapter = waiting_.empty() ? kNoAdapter : waiting_.next().adapter;
  wave_.clear();
  for (int64_t room = shape_.step_tokens; !waiting_.empty();) {
    const Request& next = waiting_.next();
    room -= std::ssize(next.prompt);
    if (room < 0 || next.adapter != adapter || !live_.make_room_for(next)) break;
    const Job& job = admit_next();
    wave_.push_back({job.request->prompt, job.ids});
  }
  if (wave_.empty()) return;
  counts_.prompt_tokens_computed -= std::ssize(wave_);  // The decoder's start tokens are no part of a prompt.
  for (const EncoderInput& input : wave_) counts_.prompt_tokens_computed += std::ssize(input.prompt);
  if (model_.encode(wave_, adapter)) return;
  for (Job* job : live_.jobs()) job->outcome = kStepFailed;
}

Job& Engine::admit_next() {
  Job& job = live_.admit(waiting_.take_next());
  listener_.admitted(job.request->id);
  catch_up(job);
  live_.unpark(*job.request);
  generator_.begin(job);
  return job;
}

void Engine::run(const Step& step) {
  if (step.tokens.empty()) return;
  const bool decoded = model_.decode(step.tokens, step.adapter);
  for (const Piece& piece : step.pieces) {
    Job& job = *piece.job;
    const int last = piece.first_index + piece.count - 1;
    const int logits_index = step.tokens[last].wants_logits ? last : kNoLogits;
    if (!decoded) {
      job.outcome = kStepFailed;
    } else if (piece.sequence == nullptr) {
      record_prefill(piece);
      if (live_.ledger().computed(job.lease()) < std::ssize(job.prefix)) continue;
      for (Sequence* sequence : job.sequences) sequence->logits_index = logits_index;
    } else {
      piece.sequence->fed += piece.count;
      piece.sequence->logits_index = logits_index;
      job.answer_cells += piece.count;
      job.peak_answer_cells = std::max(job.peak_answer_cells, job.answer_cells);
    }
  }
}

void Engine::record_prefill(const Piece& piece) {
  Ledger& ledger = live_.ledger();
  const SequenceId lease = piece.job->lease();
  if (piece.job->request->prompt_logprobs)
    generator_.score_prompt(piece, ledger.computed(lease), ledger.scores(lease));
  ledger.advance(lease, piece.count);
  counts_.prompt_tokens_computed += piece.count;
}

void Engine::catch_up(Job& job) {
  if (job.generating || job.outcome) return;
  Ledger& ledger = live_.ledger();
  const int before = ledger.computed(job.lease());
  ledger.catch_up(job.lease());
  const int after = ledger.computed(job.lease());
  if (after == before) return;
  job.shared_cells += after - before;
  counts_.prompt_tokens_shared += after - before;
  if (job.request->prompt_logprobs)
    listener_.prompt_scored(job.request->id, ledger.scores(job.lease()).rows(before, after));
}

void Engine::advance(Job& job) {
  if (job.outcome || live_.ledger().computed(job.lease()) < job.prefill_cells) return;
  if (!job.generating) {
    for (const SequenceId id : job.ids.subspan(1)) model_.share(job.lease(), id, 0, job.prefill_cells);
    job.generating = true;
  }
  generator_.advance(job);
}

void Engine::retire_ended() {
  for (size_t index = 0; index < live_.jobs().size();) {
    Job& job = *live_.jobs()[index];
    if (const std::optional<Outcome> outcome = job.outcome) {
      const JobId id = job.request->id;
      listener_.ended(id, *outcome, live_.retire(job, waiting_));
    } else {
      ++index;
    }
  }
  live_.audit_if_drained();
}

Stats Engine::stats() const {
  Stats stats = counts_;
  stats.jobs_waiting = std::ssize(waiting_.entries());
  stats.jobs_running = std::ssize(live_.jobs());
  stats.slots_used = live_.slots_used();
  stats.kv_tokens_used = live_.cells_used();
  stats.scratch_bytes_used = static_cast<int64_t>(live_.arena_bytes_used());
  stats.tokens_generated = generator_.tokens_generated();
  stats.audit_failures = live_.audit_failures();
  return stats;
}

}  // namespace plateau
