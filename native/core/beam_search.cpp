#include "core/beam_search.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "core/claim.h"

namespace plateau {
namespace {

// Twice as many extensions as beams, so that enough go on even if every beam ends.
constexpr size_t kExtensionsPerBeam = 2;

// The best of log-probabilities with Gumbel noise are a sample without replacement.
float gumbel(Random& random) { return static_cast<float>(-std::log(-std::log(random.uniform()))); }

float score_of(float logprob, int length, const Request& request) {
  return logprob / std::pow(static_cast<float>(length), request.length_penalty);
}

// Beams that have a token in common at a place hold the same cell there.
int cells_of(const Job& job) {
  int cells = 0;
  for (size_t beam = 0; beam < job.sequences.size(); ++beam) {
    const auto held = [&](size_t index) {
      return job.sequences[index]->tokens.first(job.sequences[index]->fed);
    };
    int counted = 0;
    for (size_t earlier = 0; earlier < beam; ++earlier) {
      counted = std::max(counted, common_length(held(beam), held(earlier)));
    }
    cells += job.sequences[beam]->fed - counted;
  }
  return cells;
}

}  // namespace

size_t BeamSearch::arena_bytes(const Shape& shape) {
  return Arena::bytes_for<BeamSearch>(1) + Arena::bytes_for<Beam>(shape.slots) +
         Arena::bytes_for<Answer>(shape.slots) + Arena::bytes_for<Token>(shape.context) +
         Arena::bytes_for<Extension>(2 * kExtensionsPerBeam * shape.slots);
}

BeamSearch* BeamSearch::start(Job& job, Slots& slots) {
  const size_t width = job.ids.size();
  Arena& arena = slots.arena(job.lease());
  BeamSearch& search = arena.take<BeamSearch>(1)[0];
  search.beams_ = arena.take<Beam>(width);
  search.answers_ = arena.take<Answer>(width);
  search.extensions_ = arena.take<Extension>(2 * kExtensionsPerBeam * width);
  for (size_t beam = 0; beam < width; ++beam) {
    search.answers_[beam].tokens = slots.arena(job.ids[beam]).take<Token>(job.request->max_tokens).data();
  }
  return &search;
}

std::span<BeamSearch::Extension> BeamSearch::best_extensions(Job& job, Model& model, Sampler& sampler) {
  const Sampling& sampling = job.request->sampling;
  const size_t wanted = kExtensionsPerBeam * beams_.size();
  size_t count = 0;
  for (int beam = 0; beam < std::ssize(beams_); ++beam) {
    Sequence& sequence = *job.sequences[beam];
    const int index = std::exchange(sequence.logits_index, kNoLogits);
    // At the start the beams are all the same, and one stands for them.
    if (index == kNoLogits || (length_ == 0 && beam > 0)) continue;

    const auto ranks = sampler.beam_logprobs(model.logits(index), sampling, {job.prefix, sequence.answer()});
    // Each token's noise has a stream of its own, so that it can be taken off again.
    const auto seed = static_cast<uint64_t>(sequence.random.uniform() * 0x1p52);
    const auto noise = [&](Token token) {
      Random random(seed, token);
      return sampling.greedy() ? 0 : gumbel(random);
    };
    for (Token token = 0; token < std::ssize(ranks) && !sampling.greedy(); ++token) {
      if (std::isfinite(ranks[token])) ranks[token] += noise(token);
    }
    for (const auto [rank, token] : sampler.top(ranks, wanted)) {
      const float total = beams_[beam].logprob + rank;
      extensions_[count++] = {total, total - noise(token), beam, token};
    }
    const auto found = extensions_.first(count);
    std::sort(found.begin(), found.end(), [](const Extension& a, const Extension& b) {
      return std::tie(b.rank, a.beam, a.token) < std::tie(a.rank, b.beam, b.token);
    });
    count = std::min(count, wanted);
  }
  return extensions_.first(count);
}

void BeamSearch::keep_answer(const Job& job, const Extension& extension) {
  const float score = score_of(extension.logprob, length_, *job.request);
  if (answer_count_ == answers_.size() && score <= answers_.back().score) return;
  answer_count_ = std::min(answer_count_ + 1, answers_.size());
  size_t place = answer_count_ - 1;
  const auto stem = job.sequences[extension.beam]->answer();
  *std::copy(stem.begin(), stem.end(), answers_[place].tokens) = extension.token;
  answers_[place].score = score;
  answers_[place].length = length_;
  for (; place > 0 && answers_[place - 1].score < score; --place)
    std::swap(answers_[place - 1], answers_[place]);
}

// A beam's best extension stays in its sequence. Its others take over the sequences of beams that died.
void BeamSearch::extend(Job& job, Model& model, std::span<const Extension> extensions) {
  for (Beam& beam : beams_) beam.next = nullptr;
  for (const Extension& extension : extensions) {
    if (beams_[extension.beam].next == nullptr) beams_[extension.beam].next = &extension;
  }
  for (const Extension& extension : extensions) {
    if (beams_[extension.beam].next == &extension) continue;
    std::find_if(beams_.begin(), beams_.end(), [](const Beam& beam) { return beam.next == nullptr; })->next =
        &extension;
  }

  const int stem_length = length_ - 1;
  for (int beam = 0; beam < std::ssize(beams_); ++beam) {
    Sequence& sequence = *job.sequences[beam];
    const Extension* next = beams_[beam].next;
    if (next == nullptr || next->beam != beam) model.truncate(sequence.id, job.prefill_cells);
    if (next == nullptr) {
      sequence.generated = sequence.fed = 0;
      continue;
    }
    if (const Sequence& parent = *job.sequences[next->beam]; &parent != &sequence) {
      model.share(parent.id, sequence.id, job.prefill_cells, job.prefill_cells + stem_length);
      model.copy_state(parent.id, sequence.id);
      std::copy_n(parent.tokens.begin(), stem_length, sequence.tokens.begin());
    }
    sequence.tokens[stem_length] = next->token;
    sequence.generated = length_;
    sequence.fed = stem_length;
    beams_[beam].logprob = next->logprob;
  }
  job.answer_cells = cells_of(job);
}

bool BeamSearch::can_improve(const Request& request, float best_logprob) const {
  return answer_count_ < answers_.size() || score_of(best_logprob, length_, request) > answers_.back().score;
}

int BeamSearch::step(Job& job, Model& model, Sampler& sampler, Listener& listener) {
  const auto has_logits = [](const Sequence* sequence) { return sequence->logits_index != kNoLogits; };
  if (std::none_of(job.sequences.begin(), job.sequences.end(), has_logits)) return 0;
  const auto is_invalid = [&](const Sequence* sequence) {
    return has_logits(sequence) && sampler.has_nan(model.logits(sequence->logits_index));
  };
  if (std::any_of(job.sequences.begin(), job.sequences.end(), is_invalid)) {
    job.outcome = kInvalidLogits;
    return 0;
  }
  const Request& request = *job.request;
  const auto best = best_extensions(job, model, sampler);
  ++length_;

  size_t going = 0;
  for (size_t place = 0; place < best.size(); ++place) {
    const bool ends = model.vocabulary().is_end(best[place].token) && !request.sampling.ignore_eos;
    if (!ends && length_ < request.max_tokens)
      best[going++] = best[place];
    else if (place < beams_.size())
      keep_answer(job, best[place]);
  }
  const auto open = best.first(going);
  std::sort(open.begin(), open.end(), [](const Extension& a, const Extension& b) {
    return std::tie(b.logprob, a.beam, a.token) < std::tie(a.logprob, b.beam, b.token);
  });
  const auto kept = open.first(std::min(going, beams_.size()));
  if (!kept.empty() && can_improve(request, kept[0].logprob))
    extend(job, model, kept);
  else
    report(job, model.vocabulary(), listener);
  return std::max(1, static_cast<int>(kept.size()));
}

void BeamSearch::report(Job& job, const Vocabulary& vocabulary, Listener& listener) const {
  const Request& request = *job.request;
  if (answer_count_ == 0) {
    job.outcome = {Ending::kRefused, "no_token_possible",
                   "The sampling settings leave no token for any beam."};
    return;
  }
  for (int choice = 0; choice < request.choices; ++choice) {
    // Harsh cuts can leave fewer answers than were asked for. The last then stands for the rest.
    const Answer& answer = answers_[std::min<size_t>(choice, answer_count_ - 1)];
    const std::span<const Token> tokens(answer.tokens, answer.length);
    TextScanner text;
    for (const Token token : tokens) text.add(vocabulary.text(token));
    const bool ended = vocabulary.is_end(tokens.back()) && !request.sampling.ignore_eos;
    listener.progressed(request.id,
                        {choice, tokens, {}, text.final_bytes(), ended ? Finish::kStop : Finish::kLength});
  }
  for (Sequence* sequence : job.sequences) sequence->finish = Finish::kStop;
}

}  // namespace plateau
