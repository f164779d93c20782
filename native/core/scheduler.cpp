#include "core/scheduler.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "core/check.h"

namespace plateau {

Scheduler::Scheduler(const Shape& shape) : shape_(shape) {
  check(shape.step_tokens >= shape.slots && shape.step_outputs >= shape.slots,
        "a step has room for every slot");
  step_.tokens.reserve(shape.step_tokens);
  step_.pieces.reserve(shape.slots);
}

size_t Scheduler::bytes_for(const Shape& shape) {
  return shape.step_tokens * sizeof(StepToken) + shape.slots * sizeof(Piece);
}

const Step& Scheduler::choose(std::span<Job* const> jobs, const Ledger& ledger) {
  step_.tokens.clear();
  step_.pieces.clear();
  outputs_used_ = 0;
  choose_adapter(jobs);
  add_answers(jobs);
  for (Job* job : jobs) {
    if (takes_part(*job) && !job->generating) add_prefill(*job, ledger);
  }
  return step_;
}

void Scheduler::choose_adapter(std::span<Job* const> jobs) {
  const auto has_work = [&](const Job* job) { return takes_part(*job); };
  if (turn_steps_++ < kStepsPerTurn && std::any_of(jobs.begin(), jobs.end(), has_work)) return;
  // The next one up that has a job, wrapping round to the present one.
  const auto turn_of = [&](const Job* job) {
    return std::pair(job->request->adapter <= step_.adapter, job->request->adapter);
  };
  const auto sooner = [&](const Job* a, const Job* b) { return turn_of(a) < turn_of(b); };
  if (!jobs.empty()) step_.adapter = (*std::min_element(jobs.begin(), jobs.end(), sooner))->request->adapter;
  turn_steps_ = 1;
}

void Scheduler::add_token(const StepToken& token) {
  step_.tokens.push_back(token);
  ++step_.pieces.back().count;
  if (token.wants_logits) ++outputs_used_;
}

void Scheduler::add_answers(std::span<Job* const> jobs) {
  // A grammar can give a sequence several tokens at once. Those may not crowd out another sequence's one.
  int extra_room = shape_.step_tokens - shape_.slots;
  for (Job* job : jobs) {
    if (!takes_part(*job) || !job->generating) continue;
    for (Sequence* sequence : job->sequences) {
      const int count = std::min(sequence->unfed(), 1 + extra_room);
      if (count == 0) continue;
      extra_room -= count - 1;
      step_.pieces.push_back({job, sequence, tokens_used(), 0});
      for (int at = sequence->fed; at < sequence->fed + count; ++at) {
        add_token(
            {sequence->tokens[at], job->prefill_cells + at, sequence->id, at + 1 == sequence->generated});
      }
    }
  }
}

void Scheduler::add_prefill(Job& job, const Ledger& ledger) {
  const auto computes_it = [&](const Piece& piece) {
    return piece.sequence == nullptr && ledger.next_is_common(job.lease(), piece.job->lease());
  };
  if (std::any_of(step_.pieces.begin(), step_.pieces.end(), computes_it)) return;

  const int last = static_cast<int>(job.prefix.size()) - 1;
  const bool first_token_is_forced = job.sequences[0]->generated > 0;
  step_.pieces.push_back({&job, nullptr, tokens_used(), 0});
  for (int at = ledger.computed(job.lease()); at < job.prefill_cells; ++at) {
    const bool wants_logits = at == last ? !first_token_is_forced : job.request->prompt_logprobs.has_value();
    if (tokens_used() == shape_.step_tokens || (wants_logits && outputs_used_ == shape_.step_outputs)) break;
    add_token({job.prefix[at], at, job.lease(), wants_logits});
  }
  if (step_.pieces.back().count == 0) step_.pieces.pop_back();
}

}  // namespace plateau
