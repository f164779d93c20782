// A model with states: how much is computed, and what is kept for how long. The simulation checks the
// answers.
#include <set>

#include "test/rig.h"

namespace plateau {
namespace {

Shape hybrid(int slots, int kv_tokens = 4096) {
  Shape shape{slots, 256, kv_tokens, 32, std::max(8, slots), 3, true};
  shape.has_states = true;
  return shape;
}

// Sorted rows on a common prefix. Their own tokens come from so few that they fork at many depths.
std::vector<Request> sorted_rows(Dice& dice, int count, int prefix, int own) {
  std::vector<Request> rows(count, plain_request(prefix, 0, 2));
  for (Request& row : rows) {
    for (int at = 0; at < own; ++at) row.prompt.push_back(dice.between(7, 9));
  }
  std::ranges::sort(rows, {}, &Request::prompt);
  return rows;
}

// Each start of a prompt once, and each prompt's last token, whose logits cannot be shared.
int64_t fewest_tokens(const std::vector<Request>& rows) {
  std::set<std::vector<Token>> starts;
  for (const Request& row : rows) {
    for (auto end = row.prompt.begin() + 1; end < row.prompt.end(); ++end)
      starts.emplace(row.prompt.begin(), end);
  }
  return std::ssize(starts) + std::ssize(rows);
}

void expect_nothing_held(const Rig& rig) {
  EXPECT_EQ(rig.model.cells_used() + rig.model.states_used() + rig.engine.stats().state_bytes_used, 0);
}

TEST(Forks, JobsThatRunOrWaitComputeEachCommonTokenOnceHoweverShortThePrefix) {
  for (uint64_t seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Dice dice(seed);
    Rig rig(hybrid(dice.between(1, 16)));
    // No path has more forks than there are spare sequences.
    const auto rows = sorted_rows(dice, dice.between(2, 40), dice.one_in(2) ? 100 : dice.between(1, 5), 3);
    for (const Request& row : rows) rig.submit(row);
    rig.drain();
    EXPECT_EQ(rig.engine.stats().prompt_tokens_computed, fewest_tokens(rows));
    expect_nothing_held(rig);
  }
}

TEST(Forks, AScopeComputesItsForeseenPrefixOnceHoweverItsRowsArrive) {
  for (uint64_t seed = 0; seed < 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Dice dice(seed);
    Rig rig(hybrid(dice.between(1, 16), dice.one_in(2) ? 256 : 4096));
    for (Request row : sorted_rows(dice, 80, 100, 30)) {
      row.fork = 100;
      row.probe_tokens = dice.one_in(4) ? 2 : 0;
      rig.submit(in_scope(row, 1));
      for (int steps = dice.between(0, 3); steps > 0; --steps) rig.step();
      if (dice.one_in(10)) rig.drain();
    }
    rig.drain();
    for (const auto& [id, record] : rig.records)
      EXPECT_GE(record.receipt.kv_tokens_shared, id == 1 ? 0 : 100);
    rig.engine.end_scope(1);
    expect_nothing_held(rig);
  }
}

// As /v1/systemone's batches are: each row is several prompts, which part again after the row's own text.
TEST(Forks, ARowsQuestionsComputeItsTextOnce) {
  for (const int slots : {1, 4, 16}) {
    for (const int questions : {3, 20}) {
      Dice dice(questions);
      Shape shape = hybrid(slots);
      shape.step_tokens = 256;
      Rig rig(shape);
      for (const Request& row : sorted_rows(dice, 12, 100, 30)) {
        while (rig.engine.stats().jobs_waiting >= 4 * questions) rig.step();
        for (int question = 0; question < questions; ++question) {
          Request job = in_scope(row, 1);
          job.prompt.insert(job.prompt.end(), 8, question);
          job.max_tokens = 0;
          job.next_tokens = {1, 2};
          job.fork = 100;
          rig.submit(job);
        }
      }
      rig.drain();
      for (const auto& [id, record] : rig.records) {
        const bool is_first_question = (id - 1) % questions == 0;
        EXPECT_GE(record.receipt.kv_tokens_shared, id == 1 ? 0 : is_first_question ? 100 : 130) << id;
      }
    }
  }
}

TEST(Forks, AScopeThatForeseesNothingLearnsItsForkFromItsSecondRow) {
  Rig rig(hybrid(4));
  for (uint64_t seed = 0; seed < 12; ++seed) {
    const JobId id = rig.submit(in_scope(plain_request(100, 20, 1, seed), 1));
    rig.drain();
    EXPECT_EQ(rig.records[id].receipt.kv_tokens_shared, seed < 2 ? 0 : 100);
  }
  rig.engine.end_scope(1);
  expect_nothing_held(rig);
}

TEST(Forks, AJobThatComesTooLateSavesTheForkForOthersWhileAnyOfThemRuns) {
  Rig rig(hybrid(4));
  std::vector<int64_t> shared;
  for (uint64_t seed = 0; seed < 4; ++seed) {
    rig.submit(plain_request(100, 5, 12, seed));
    for (int steps = 0; steps < 8; ++steps) rig.step();
  }
  rig.drain();
  for (const auto& [id, record] : rig.records) shared.push_back(record.receipt.kv_tokens_shared);
  EXPECT_EQ(shared, (std::vector<int64_t>{0, 0, 100, 100}));
  expect_nothing_held(rig);
}

TEST(Forks, AFollowerGoesOnFromWhereItsCancelledLeaderStopped) {
  Rig rig(hybrid(1));
  const JobId leader = rig.submit(plain_request(100, 5, 1, 0));
  rig.submit(plain_request(100, 5, 1, 1));
  const JobId last = rig.submit(plain_request(100, 5, 1, 2));
  rig.step();
  rig.engine.cancel(leader);
  rig.drain();
  EXPECT_EQ(rig.engine.stats().prompt_tokens_computed, 100 + 2 * 5);
  EXPECT_EQ(rig.records[last].receipt.kv_tokens_shared, 100);
}

TEST(Forks, ASavedStateGoesWhenItsLastWaitingJobIsCancelled) {
  Rig rig(hybrid(1));
  rig.submit(plain_request(20, 5, 1, 0));
  const JobId waiter = rig.submit(plain_request(20, 5, 1, 1));
  rig.step();
  rig.step();
  EXPECT_EQ(rig.model.states_used(), 1);
  rig.engine.cancel(waiter);
  expect_nothing_held(rig);
}

TEST(Forks, AJobAloneIsNeitherCutNorCopied) {
  Rig rig(hybrid(4));
  rig.submit(plain_request(30, 0, 3));
  rig.drain();
  EXPECT_EQ(rig.engine.stats().steps, 3);
  EXPECT_EQ(rig.model.states_copied, 0);
}

TEST(Checkpoint, ProbesRunAnAnswerAgainOnlyOnce) {
  Rig rig(hybrid(1));
  Request request = plain_request(50, 0, 150);
  request.probe_tokens = 4;
  const JobId id = rig.submit(request);
  rig.drain();
  ASSERT_GT(rig.records[id].answer.measures.size(), 40);
  EXPECT_EQ(rig.model.tokens_decoded, 50 + 149 + 150 + std::ssize(rig.probes[id].tokens));
}

TEST(Checkpoint, AJobThatFillsEverySlotStillGetsOne) {
  for (const int slots : {1, 2, 252}) {
    Shape shape = hybrid(slots);
    shape.step_tokens = 256;
    Rig rig(shape);
    Request request = plain_request(5, 0, 1);
    request.choices = slots;
    request.probe_tokens = 1;
    const JobId id = rig.submit(request);
    rig.drain();
    EXPECT_EQ(rig.records[id].ending, Ending::kCompleted);
    EXPECT_EQ(rig.records[id].receipt.state_bytes_reserved, (slots + 1) * FakeModel::kStateBytes);
  }
}

TEST(Reset, AStateThatIsNotZeroedShowsInTheReceiptAndReachesNoLaterJob) {
  Rig rig(hybrid(1));
  rig.model.leaks_states = true;
  const JobId first = rig.submit(plain_request(0, 1, 5));
  const JobId second = rig.submit(plain_request(0, 1, 5));
  rig.drain();
  EXPECT_EQ(rig.records[first].receipt.retained_bytes, FakeModel::kStateBytes);
  EXPECT_TRUE(rig.records[second].answer == rig.records[first].answer);
  EXPECT_EQ(rig.engine.stats().audit_failures, 2);
}

TEST(Nan, InAStateFailsOnlyTheJobsWhosePromptsHoldItsToken) {
  constexpr Token kBad = 22;
  for (uint64_t seed = 0; seed < 60 && !HasFailure(); ++seed) {
    Dice dice(seed);
    Rig rig(hybrid(dice.between(1, 8)));
    rig.model.nan_token = kBad;
    std::map<JobId, bool> is_bad;
    for (Request row : sorted_rows(dice, 30, 20, 6)) {
      const bool bad = dice.one_in(5);
      if (bad) row.prompt[dice.between(19, 22)] = kBad;
      row.sampling.logit_bias = {{kBad, -100}};
      is_bad[rig.submit(in_scope(row, 1))] = bad;
      if (dice.one_in(3)) rig.step();
    }
    rig.drain();
    for (const auto& [id, bad] : is_bad) EXPECT_EQ(rig.records[id].code, bad ? "invalid_logits" : "");
    rig.engine.end_scope(1);
    expect_nothing_held(rig);
  }
}

}  // namespace
}  // namespace plateau
