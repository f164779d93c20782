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

// `fed` may be -1, which gives up the prompt's last token too. No other job holds that one's cell.
void rewind(Job& job, Sequence& sequence, int fed, Model& model) {
  job.add_answer_cells(fed - std::exchange(sequence.fed, fed));
  model.truncate(sequence.id, job.prefill_cells + fed);
  if (fed >= 0 || std::exchange(sequence.owns_prompt_end, true)) return;
  // The choices shared that cell, so it is freed only when the last of them lets go.
  if (!std::ranges::all_of(job.sequences, &Sequence::owns_prompt_end)) job.add_answer_cells(1);
}

void restore(Job& job, Sequence& sequence, const Checkpoint& checkpoint, Model& model) {
  rewind(job, sequence, checkpoint.position() - job.prefill_cells, model);
  model.copy_state(checkpoint.id(), sequence.id);
}

// The token before the probe runs again, for its logits. Cells are cut back to that token. A state is at or
// before it already, and the checkpoint is moved there for the probes that follow.
void prepare(Job& job, const Probe& probe, Model& model) {
  Sequence& sequence = *job.sequences[probe.choice];
  if (!job.checkpoint) return rewind(job, sequence, std::min(sequence.fed, probe.kept - 1), model);
  const int position = job.prefill_cells + probe.kept - 1;
  // The copy is there already. Another choice stands there only before the prompt's last token, where all
  // have the same state.
  if (position == job.checkpoint->position() && sequence.fed == probe.kept - 1) return;
  job.checkpoint->move_to(position);
  job.checkpoint->save_if_reached(sequence.id, model);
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
    if (job.checkpoint) {
      probes.backwards = true;
      for (Sequence* sequence : job.sequences) restore(job, *sequence, *job.checkpoint, model);
    }
    prepare(job, job.probes.emplace(std::move(probes)).current(), model);
  }
}

void score_probe(const Piece& piece, Model& model, Sampler& sampler, Listener& listener) {
  Job& job = *piece.job;
  if (!job.probes) return;
  Probes& probes = *job.probes;
  const Probe& probe = probes.current();
  Sequence& sequence = *piece.sequence;
  if (job.checkpoint) job.checkpoint->save_if_reached(sequence.id, model);
  // The piece has been fed, and each of its tokens gives the logits of the next.
  const int first_scored = sequence.fed - piece.count + 1;
  for (int at = std::max(first_scored, probe.kept); at <= sequence.fed; ++at) {
    float logprob = 0;
    const auto logits = model.logits(piece.first_index + at - first_scored);
    if (!sampler.score(logits, probes.token_at(at), {0, {&logprob, 1}, {}, {}})) job.outcome = kInvalidLogits;
    probes.logprobs[probes.index()] += logprob;
  }
  if (job.outcome || sequence.fed < probe.end()) return;

  probes.tokens_done += probe.tokens;
  if (++probes.done == probes.list.size()) {
    listener.measured(job.request->id, probes.logprobs);
    job.outcome = Outcome{};
    return;
  }
  if (job.checkpoint) restore(job, sequence, *job.checkpoint, model);
  prepare(job, probes.current(), model);
}

}  // namespace plateau
