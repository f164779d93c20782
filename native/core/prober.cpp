#include "core/prober.h"

#include <algorithm>
#include <utility>

namespace plateau {
namespace {

constexpr Outcome kInvalidProbes{Ending::kFailed, "invalid_probes",
                                 "The probes do not fit the job's answers."};

bool fit(const Probes& probes, const Job& job, const Vocabulary& vocabulary) {
  int64_t tokens = 0;
  const Probe* previous = nullptr;
  for (const Probe& probe : probes.list) {
    const bool same_choice = previous != nullptr && previous->choice == probe.choice;
    const int least_choice = previous != nullptr ? previous->choice : 0;
    if (probe.choice < least_choice || probe.choice >= job.request->choices) return false;
    const int most_kept = same_choice ? previous->kept : job.sequences[probe.choice]->generated;
    if (probe.kept < 0 || probe.kept > most_kept || probe.tokens < 1) return false;
    if (int64_t{probe.kept} + probe.tokens > job.request->longest_answer()) return false;
    tokens += probe.tokens;
    previous = &probe;
  }
  return probes.list.size() <= kMaxProbes && tokens == std::ssize(probes.tokens) &&
         std::ranges::all_of(probes.tokens, [&](Token token) { return vocabulary.contains(token); });
}

// The token before the probe runs again, for its logits. That may be the prompt's last, at position -1. No
// other job holds that one's cell.
void rewind_for(const Probes& probes, Job& job, Model& model) {
  const Probe& probe = probes.list[probes.current];
  Sequence& sequence = *job.sequences[probe.choice];
  std::ranges::copy(std::span(probes.tokens).subspan(probes.first_token, probe.tokens),
                    sequence.tokens.begin() + probe.kept);
  sequence.generated = probe.kept + probe.tokens;
  const int fed = std::min(sequence.fed, probe.kept - 1);
  job.add_answer_cells(fed - std::exchange(sequence.fed, fed));
  model.truncate(sequence.id, job.prefill_cells + fed);
  if (fed >= 0 || std::exchange(sequence.owns_prompt_end, true)) return;
  // The choices shared that cell, so it is freed only when the last of them lets go.
  if (!std::ranges::all_of(job.sequences, &Sequence::owns_prompt_end)) job.add_answer_cells(1);
}

}  // namespace

void start_probes(Job& job, Probes probes, Model& model) {
  job.awaits_probes = false;
  if (probes.list.empty()) {
    job.outcome = Outcome{};
  } else if (!fit(probes, job, model.vocabulary())) {
    job.outcome = kInvalidProbes;
  } else {
    probes.logprobs.resize(probes.list.size());
    rewind_for(job.probes.emplace(std::move(probes)), job, model);
  }
}

void score_probe(const Piece& piece, Model& model, Sampler& sampler, Listener& listener) {
  Job& job = *piece.job;
  if (!job.probes) return;
  Probes& probes = *job.probes;
  const Probe& probe = probes.list[probes.current];
  const Sequence& sequence = *piece.sequence;
  // The piece has been fed, and each of its tokens gives the logits of the next.
  const int first_scored = sequence.fed - piece.count + 1;
  for (int at = std::max(first_scored, probe.kept); at <= sequence.fed; ++at) {
    float logprob = 0;
    const auto logits = model.logits(piece.first_index + at - first_scored);
    if (!sampler.score(logits, sequence.tokens[at], {0, {&logprob, 1}, {}, {}})) job.outcome = kInvalidLogits;
    probes.logprobs[probes.current] += logprob;
  }
  if (job.outcome || sequence.fed + 1 < sequence.generated) return;

  probes.first_token += probe.tokens;
  if (++probes.current < probes.list.size()) return rewind_for(probes, job, model);
  listener.measured(job.request->id, probes.logprobs);
  job.outcome = Outcome{};
}

}  // namespace plateau
