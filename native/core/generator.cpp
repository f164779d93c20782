#include "core/generator.h"

#include <algorithm>
#include <utility>

#include "core/beam_search.h"
#include "core/loops.h"

namespace plateau {
namespace {

constexpr Outcome kNoTokenPossible{
    Ending::kRefused, "no_token_possible",
    "No token can come next: the vocabulary cannot spell what the schema needs, or the sampling settings "
    "rule it out."};
constexpr Outcome kGrammarTooComplex{
    Ending::kRefused, "grammar_too_complex",
    "The answer is nested too deeply, or fits too many branches of its schema at once. Simplify the schema."};
constexpr Outcome kAnswerInLoop{
    Ending::kRefused, "answer_in_loop",
    "The answer fell into a loop, and was stopped. Try a repetition penalty, a temperature or a larger "
    "model. "
    "If the repeats are right, leave out fail_on_loop, or give `plateau batch` --allow-loops."};

bool exhausted(const Sequence* sequence) {
  return sequence->constraint != nullptr && sequence->constraint->exhausted();
}

size_t score_scratch_bytes(const Shape& shape) {
  return shape.step_outputs * Scores::arena_bytes(1, shape.max_top_logprobs);
}

}  // namespace

Generator::Generator(const Shape& shape, Model& model, Listener& listener, Workers& workers)
    : model_(model),
      vocabulary_(model.vocabulary()),
      listener_(listener),
      workers_(workers),
      score_scratch_(score_scratch_bytes(shape)) {
  samplers_.reserve(shape.sampler_threads);
  for (int worker = 0; worker < shape.sampler_threads; ++worker) samplers_.emplace_back(vocabulary_.size());
  draws_.reserve(shape.step_outputs);
}

size_t Generator::bytes_for(const Shape& shape, const Vocabulary& vocabulary) {
  return shape.sampler_threads * (sizeof(Sampler) + Sampler::bytes_for(vocabulary.size())) +
         shape.step_outputs * sizeof(Draw) + score_scratch_bytes(shape);
}

void Generator::begin(Job& job) {
  for (Sequence* sequence : job.sequences) {
    if (job.request->max_tokens == 0) sequence->finish = Finish::kLength;
    append_forced(job, *sequence);
  }
}

void Generator::score_prompt(const Piece& piece, int position, const Scores& kept) {
  Job& job = *piece.job;
  const int rows = std::min(piece.count, static_cast<int>(job.prefix.size()) - 1 - position);
  if (rows == 0) return;
  score_scratch_.reset();
  const Scores scores = Scores::take(score_scratch_, rows, kept.width);
  draws_.clear();
  for (int row = 0; row < rows; ++row) {
    draws_.push_back({&job, nullptr, model_.logits(piece.first_index + row), scores.rows(row, row + 1),
                      job.prefix[position + row + 1]});
  }
  workers_.for_each(rows, [&](int row, int worker) { score(draws_[row], samplers_[worker]); });
  if (!std::ranges::all_of(draws_, &Draw::is_valid)) {
    job.outcome = kInvalidLogits;
    return;
  }
  const int kept_rows = std::min(rows, kept.size() - position);
  if (kept_rows > 0) scores.rows(0, kept_rows).copy_to(kept.rows(position, position + kept_rows));
  listener_.prompt_scored(job.request->id, scores);
}

void Generator::score(Draw& draw, Sampler& sampler) {
  if (draw.token && draw.scores) draw.is_valid = sampler.score(draw.logits, *draw.token, *draw.scores);
}

void Generator::propose(Draw& draw, Sampler& sampler) {
  if (draw.logits.empty()) return;
  Sequence& sequence = *draw.sequence;
  draw.token = sequence.dictated > 0 ? sequence.tokens[sequence.generated]
                                     : sampler.draw(draw.logits, draw.job->request->sampling,
                                                    {draw.job->prefix, sequence.answer()},
                                                    sequence.constraint, sequence.random);
  score(draw, sampler);
}

Generator::Draw Generator::draw_for(const Job& job, Sequence& sequence) {
  const int index = sequence.logits_index;
  const auto token =
      job.request->takes_likeliest(sequence.generated) ? model_.likeliest(index) : std::nullopt;
  if (token && (sequence.constraint == nullptr || sequence.constraint->allows(*token)))
    return {&job, &sequence, {}, std::nullopt, token};
  const std::optional<int> width = job.request->logprobs;
  return {&job, &sequence, model_.logits(index),
          width ? std::optional(Scores::take(score_scratch_, 1, *width)) : std::nullopt};
}

void Generator::propose(std::span<Job* const> jobs) {
  score_scratch_.reset();
  draws_.clear();
  for (const Job* job : jobs) {
    if (job->outcome || job->beams != nullptr) continue;
    for (Sequence* sequence : job->sequences) {
      if (sequence->logits_index == kNoLogits) continue;
      sequence->draw = static_cast<int>(draws_.size());
      draws_.push_back(draw_for(*job, *sequence));
    }
  }
  workers_.for_each(static_cast<int>(draws_.size()),
                    [&](int index, int worker) { propose(draws_[index], samplers_[worker]); });
}

void Generator::extend(Job& job) {
  if (job.beams != nullptr && job.request->max_tokens > 0) {
    tokens_generated_ += job.beams->step(job, model_, samplers_[0], listener_);
  } else {
    for (int choice = 0; choice < job.request->choices && !job.outcome; ++choice) extend_choice(job, choice);
  }
  const auto finished = [](const Sequence* sequence) { return sequence->finish != Finish::kNone; };
  if (job.outcome || !std::ranges::all_of(job.sequences, finished)) return;
  job.awaits_probes = job.request->probe_tokens > 0;
  if (!job.awaits_probes) job.outcome = Outcome{};
}

// Every token is drawn as it would be without a draft. A draft only saves steps: while the tokens agree with
// it, the logits for the next one have been computed already.
void Generator::extend_choice(Job& job, int choice) {
  Sequence& sequence = *job.sequences[choice];
  const int logits_index = std::exchange(sequence.logits_index, kNoLogits);
  if (logits_index == kNoLogits) return report(job, choice, std::nullopt);

  const int drafted = std::exchange(sequence.drafted, 0);
  const int first = sequence.generated;
  int accepted = 0;
  Draw& draw = draws_[sequence.draw];
  do {
    if (accepted > 0) {
      draw.logits = model_.logits(logits_index + accepted);
      propose(draw, samplers_[0]);
    }
    accept(job, choice, draw);
    if (job.outcome || sequence.finish != Finish::kNone) break;
    const auto news = sequence.answer().subspan(first);
    while (accepted < std::min<int>(drafted, news.size()) && news[accepted] == sequence.draft[accepted])
      ++accepted;
  } while (first + accepted == sequence.generated);

  sequence.fed += accepted;
  job.add_answer_cells(accepted);
  draft_tokens_accepted_ += accepted;
  if (accepted < drafted) model_.truncate(sequence.id, job.prefill_cells + sequence.fed);
}

void Generator::accept(Job& job, int choice, Draw& draw) {
  Sequence& sequence = *job.sequences[choice];
  if (sequence.dictated > 0) {
    --sequence.dictated;
  } else if (sequence.constraint != nullptr && !draw.logits.empty()) {
    const std::optional<Token> proposal = draw.token;
    draw.token =
        samplers_[0].constrain(proposal, draw.logits, job.request->sampling, {job.prefix, sequence.answer()},
                               *sequence.constraint, sequence.random);
    if (draw.token != proposal) score(draw, samplers_[0]);
  }
  if (!draw.is_valid || (!draw.token && samplers_[0].has_nan(draw.logits))) {
    job.outcome = kInvalidLogits;
  } else if (!draw.token || exhausted(&sequence)) {
    job.outcome = exhausted(&sequence) ? kGrammarTooComplex : kNoTokenPossible;
  } else {
    append(job, sequence, *draw.token);
    if (job.request->fails_on_loop && ends_in_loop(sequence.answer())) job.outcome = kAnswerInLoop;
    append_forced(job, sequence);
    report(job, choice, draw.scores);
  }
}

void Generator::report(Job& job, int choice, const std::optional<Scores>& scores) {
  const Request& request = *job.request;
  Sequence& sequence = *job.sequences[choice];
  const bool finished = sequence.finish != Finish::kNone;
  // The first token is always reported, for the time that it took.
  const bool eager = request.stream || scores || sequence.reported == 0;
  const bool has_news = sequence.generated > sequence.reported || request.max_tokens == 0;
  if (job.outcome || !has_news || !(finished || eager)) return;
  const auto tokens = sequence.answer().subspan(std::exchange(sequence.reported, sequence.generated));
  const int64_t settled_bytes = finished ? sequence.text.final_bytes() : sequence.text.settled_bytes();
  listener_.progressed(request.id, {choice, tokens, scores, settled_bytes, sequence.finish});
}

void Generator::append(Job& job, Sequence& sequence, Token token) {
  ++tokens_generated_;
  sequence.tokens[sequence.generated++] = token;
  Constraint* constraint = sequence.constraint;
  // A grammar allows an end token only where its text is complete, so there is no going on past one.
  if (vocabulary_.is_end(token) && (!job.request->sampling.ignore_eos || constraint != nullptr)) {
    sequence.finish = Finish::kStop;
    return;
  }
  const Request& request = *job.request;
  const bool may_stop = !request.sampling.must_go_on(sequence.generated - 1);
  const std::string_view text = vocabulary_.text(token);
  if (may_stop)
    sequence.text.add(text);
  else
    sequence.text.skip(text);
  const bool is_stop = may_stop && std::ranges::find(request.stop_tokens, token) != request.stop_tokens.end();
  if (constraint != nullptr) constraint->accept(token);
  if (exhausted(&sequence)) {
    job.outcome = kGrammarTooComplex;
  } else if (is_stop || sequence.text.stopped() || (constraint != nullptr && constraint->finished())) {
    sequence.finish = Finish::kStop;
  } else if (sequence.generated == request.max_tokens) {
    sequence.finish = sequence.text.has_match() ? Finish::kStop : Finish::kLength;
  }
}

// Forced tokens need no logits, so they all go into one step. With logprobs they are the same tokens, so that
// the answer is the same, but each waits for the logits that score it.
void Generator::append_forced(Job& job, Sequence& sequence) {
  if (sequence.constraint == nullptr || sequence.dictated > 0) return;
  const auto going = [&] { return sequence.finish == Finish::kNone && !job.outcome; };
  while (going()) {
    const auto room = sequence.tokens.first(job.request->max_tokens).subspan(sequence.generated);
    const auto forced = room.first(sequence.constraint->forced(room));
    if (job.request->logprobs) {
      sequence.dictated = static_cast<int>(forced.size());
      return;
    }
    if (forced.empty()) return;
    for (size_t at = 0; at < forced.size() && going(); ++at) append(job, sequence, forced[at]);
  }
}

}  // namespace plateau
