#include "core/generator.h"

#include <algorithm>
#include <utility>

#include "core/beam_search.h"

namespace plateau {
namespace {

constexpr Outcome kNoTokenPossible{
    Ending::kRefused, "no_token_possible",
    "No token can come next: the vocabulary cannot spell what the schema needs, or the sampling settings "
    "rule it out."};
constexpr Outcome kGrammarTooComplex{
    Ending::kRefused, "grammar_too_complex",
    "The answer is nested too deeply, or fits too many branches of its schema at once. Simplify the schema."};

bool exhausted(const Sequence* sequence) {
  return sequence->constraint != nullptr && sequence->constraint->exhausted();
}

}  // namespace

Generator::Generator(const Shape& shape, Model& model, Listener& listener)
    : model_(model),
      vocabulary_(model.vocabulary()),
      listener_(listener),
      sampler_(vocabulary_.size()),
      score_scratch_(Scores::arena_bytes(shape.step_outputs, shape.max_top_logprobs)) {}

size_t Generator::bytes_for(const Shape& shape, const Vocabulary& vocabulary) {
  return Sampler::bytes_for(vocabulary.size()) +
         Scores::arena_bytes(shape.step_outputs, shape.max_top_logprobs);
}

Scores Generator::blank_scores(int rows, int width) {
  score_scratch_.reset();
  return Scores::take(score_scratch_, rows, width);
}

void Generator::begin(Job& job) {
  for (Sequence* sequence : job.sequences) {
    if (job.request->max_tokens == 0) sequence->finish = Finish::kLength;
    append_forced(job, *sequence);
  }
}

void Generator::score_prompt(const Piece& piece, int position, const Scores& kept) {
  const Job& job = *piece.job;
  const int rows = std::min(piece.count, static_cast<int>(job.prefix.size()) - 1 - position);
  if (rows == 0) return;
  const Scores scores = blank_scores(rows, static_cast<int>(kept.width));
  for (int row = 0; row < rows; ++row) {
    sampler_.score(model_.logits(piece.first_index + row), job.prefix[position + row + 1],
                   scores.rows(row, row + 1));
  }
  const int kept_rows = std::min(rows, kept.size() - position);
  if (kept_rows > 0) scores.rows(0, kept_rows).copy_to(kept.rows(position, position + kept_rows));
  listener_.prompt_scored(job.request->id, scores);
}

void Generator::extend(Job& job) {
  if (job.beams != nullptr && job.request->max_tokens > 0) {
    tokens_generated_ += job.beams->step(job, model_, sampler_, listener_);
  } else {
    for (int choice = 0; choice < job.request->choices && !job.outcome; ++choice) extend_choice(job, choice);
  }
  const auto finished = [](const Sequence* sequence) { return sequence->finish != Finish::kNone; };
  if (!job.outcome && std::all_of(job.sequences.begin(), job.sequences.end(), finished))
    job.outcome = Outcome{};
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
  do {
    sample(job, choice, logits_index + accepted);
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

void Generator::sample(Job& job, int choice, int logits_index) {
  const Request& request = *job.request;
  Sequence& sequence = *job.sequences[choice];
  const auto logits = model_.logits(logits_index);
  const auto token = sampler_.draw(logits, request.sampling, {job.prefix, sequence.answer()},
                                   sequence.constraint, sequence.random);
  if (!token || exhausted(&sequence)) {
    job.outcome = exhausted(&sequence) ? kGrammarTooComplex : kNoTokenPossible;
    return;
  }
  std::optional<Scores> scores;
  if (request.logprobs) sampler_.score(logits, *token, scores.emplace(blank_scores(1, *request.logprobs)));
  append(job, sequence, *token);
  append_forced(job, sequence);
  report(job, choice, scores);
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
  if (!vocabulary_.is_control(token)) sequence.text.add(vocabulary_.piece(token));
  if (constraint != nullptr) constraint->accept(token);
  if (exhausted(&sequence)) {
    job.outcome = kGrammarTooComplex;
  } else if (sequence.text.stopped() || (constraint != nullptr && constraint->finished())) {
    sequence.finish = Finish::kStop;
  } else if (sequence.generated == job.request->max_tokens) {
    sequence.finish = sequence.text.has_match() ? Finish::kStop : Finish::kLength;
  }
}

// Forced tokens need no logits, so they all go into one step. That leaves them without logprobs.
void Generator::append_forced(Job& job, Sequence& sequence) {
  if (sequence.constraint == nullptr || job.request->logprobs) return;
  const auto going = [&] { return sequence.finish == Finish::kNone && !job.outcome; };
  while (going()) {
    const auto room = sequence.tokens.subspan(sequence.generated);
    const auto forced = room.first(sequence.constraint->forced(room));
    if (forced.empty()) return;
    for (size_t at = 0; at < forced.size() && going(); ++at) append(job, sequence, forced[at]);
  }
}

}  // namespace plateau
