// Prefixes that a request asks to keep: what later turns compute, and that no job pays for them. The
// simulation checks the answers.
#include "test/rig.h"

namespace plateau {
namespace {

constexpr int kKeepMs = 1000;

// The parameter says whether the model has states.
class Kept : public testing::TestWithParam<bool> {
 protected:
  static Shape shape_of(int slots, int kv_tokens) {
    Shape shape{slots, 256, kv_tokens, 32, std::max(8, slots), 3, true};
    shape.has_states = GetParam();
    return shape;
  }
};
INSTANTIATE_TEST_SUITE_P(AnyModel, Kept, testing::Bool());

Request asking(Request request) {
  request.keep_ms = kKeepMs;
  request.sampling.logit_bias = {{FakeModel::kEnd, -100}};
  return request;
}

const Record& run(Rig& rig, const Request& request) {
  const JobId id = rig.submit(request);
  rig.drain();
  return rig.records[id];
}

void append(Request& request, const std::vector<Token>& tokens) {
  request.prompt.insert(request.prompt.end(), tokens.begin(), tokens.end());
}

// The next turn repeats the prompt and the answer, and adds a message.
Request next_turn(Request request, const Record& record) {
  append(request, record.answer.tokens.at(0));
  append(request, {FakeModel::kEnd, 3, 4, 5, FakeModel::kEnd, 6, 7});
  return request;
}

int64_t held(const Rig& rig) {
  const Stats stats = rig.engine.stats();
  return rig.model.cells_used() + rig.model.states_used() + stats.kv_tokens_kept + stats.state_bytes_used +
         stats.scratch_bytes_used;
}

TEST_P(Kept, EightTurnsComputeEachTokenOnceAndGiveTheSameBits) {
  Rig rig(shape_of(1, 256), {2, 100, {}, true});
  Rig unkept(shape_of(1, 256));
  Request request = asking(plain_request(30, 5, 12));
  request.logprobs = 2;
  for (int turn = 0; turn < 8; ++turn) {
    const Record& record = run(rig, request);
    // An answer's last token is not run until the next turn.
    const int64_t tokens = std::ssize(request.prompt) + 11;
    EXPECT_EQ(rig.engine.stats().prompt_tokens_computed + int64_t{11} * (turn + 1), tokens);
    EXPECT_EQ(record.receipt.kv_tokens_kept, tokens);
    EXPECT_EQ(record.receipt.retained_bytes, 0);
    EXPECT_EQ(rig.engine.stats().kv_tokens_kept, tokens);
    Request plain = request;
    plain.keep_ms = 0;
    EXPECT_TRUE(record.answer == run(unkept, plain).answer);
    request = next_turn(request, record);
  }
  EXPECT_EQ(held(unkept), 0);
}

TEST_P(Kept, ATemplateThatRewritesAnAnswerAndItsOpeningCostsOnlyThose) {
  Rig rig(shape_of(2, 1024));
  Request history = asking(plain_request(30, 5, 6));
  int64_t shared = 0;
  for (int turn = 0; turn < 8; ++turn) {
    append(history, {3, 4, 5, FakeModel::kEnd});
    Request request = history;
    append(request, {8, 9, 10});
    EXPECT_EQ(run(rig, request).receipt.kv_tokens_shared, shared);
    shared = std::ssize(history.prompt);
    append(history, {11, 12, 13, 14, FakeModel::kEnd});
  }
}

TEST_P(Kept, ATrickleOfJobsSharesItsSystemPromptForAsLongAsItLasts) {
  Rig rig(shape_of(2, 1024));
  // A model with states learns of the fork from the second job.
  const uint64_t first_hit = GetParam() ? 2 : 1;
  for (uint64_t seed = 0; seed < 16; ++seed) {
    rig.engine.set_time(static_cast<Milliseconds>(seed) * (kKeepMs - 1));
    EXPECT_EQ(run(rig, asking(plain_request(100, 20, 4, seed))).receipt.kv_tokens_shared,
              seed < first_hit ? 0 : 100);
  }
}

TEST_P(Kept, APrefixGoesAtItsTimeLimitThoughAJobThatDidNotAskHasUsedIt) {
  Rig rig(shape_of(2, 1024));
  rig.engine.set_time(500);
  const Request first = asking(plain_request(30, 5, 6));
  Request second = next_turn(first, run(rig, first));
  second.keep_ms = 0;
  rig.engine.set_time(499 + kKeepMs);
  const Receipt receipt = run(rig, second).receipt;
  EXPECT_EQ(receipt.kv_tokens_shared, 40);
  EXPECT_EQ(receipt.kv_tokens_kept, 0);
  EXPECT_EQ(rig.model.cells_used(), 40);
  rig.engine.set_time(500 + kKeepMs);
  EXPECT_EQ(held(rig), 0);
}

TEST_P(Kept, TheTimeRunsFromTheEndOfAJobThatOutlastsIt) {
  Rig rig(shape_of(2, 1024));
  const Request request = asking(plain_request(30, 5, 20));
  rig.submit(request);
  for (int step = 0; !rig.engine.idle(); ++step) {
    rig.engine.set_time(int64_t{step} * kKeepMs);
    rig.step();
  }
  EXPECT_EQ(run(rig, request).receipt.kv_tokens_shared, 34);
}

TEST_P(Kept, AJobThatIsCancelledOrFailsKeepsNothing) {
  for (const bool fails : {false, true}) {
    Rig rig(shape_of(2, 1024));
    const JobId id = rig.submit(asking(plain_request(30, 5, 20)));
    for (int step = 0; step < 6; ++step) rig.step();
    rig.model.fails = [] { return true; };
    if (!fails) rig.engine.cancel(id);
    rig.drain();
    EXPECT_EQ(rig.records[id].receipt.kv_tokens_kept + held(rig), 0);
  }
}

TEST_P(Kept, NoOtherOwnerOrAdapterGetsAHit) {
  Rig rig(shape_of(4, 1024));
  const Request first = asking(plain_request(30, 5, 6));
  const Request second = next_turn(first, run(rig, first));
  Request other = second;
  other.owner = 1;
  EXPECT_EQ(run(rig, other).receipt.kv_tokens_shared, 0);
  other = second;
  other.adapter = 0;
  EXPECT_EQ(run(rig, other).receipt.kv_tokens_shared, 0);
  EXPECT_EQ(run(rig, second).receipt.kv_tokens_shared, 40);
}

TEST_P(Kept, TheLeastRecentlyUsedGivesWayFirst) {
  Rig rig(shape_of(8, 256));
  std::vector<Request> next;
  for (uint64_t seed = 0; seed < 3; ++seed) {
    const Request request = asking(plain_request(0, 60, 6, seed));
    next.push_back(next_turn(request, run(rig, request)));
    next.back().keep_ms = 0;
  }
  run(rig, next[0]);
  run(rig, plain_request(0, 90, 6, 3));
  EXPECT_EQ(rig.engine.stats().kv_tokens_kept, 2 * 65);
  EXPECT_EQ(run(rig, next[0]).receipt.kv_tokens_shared, 65);
  EXPECT_EQ(run(rig, next[2]).receipt.kv_tokens_shared, 65);
  EXPECT_EQ(run(rig, next[1]).receipt.kv_tokens_shared, 0);
}

TEST_P(Kept, NeitherALongConversationNorABatchPushesOutAQuietOne) {
  Rig rig(shape_of(4, 4096));
  const Request quiet = asking(plain_request(0, 40, 6, 1));
  const Record& record = run(rig, quiet);
  Request busy = asking(plain_request(0, 20, 2, 2));
  for (int turn = 0; turn < 20; ++turn) busy = next_turn(busy, run(rig, busy));
  for (uint64_t seed = 0; seed < 40; ++seed) run(rig, in_scope(plain_request(50, 20, 1, seed), 1));
  EXPECT_EQ(run(rig, next_turn(quiet, record)).receipt.kv_tokens_shared, 45);
}

// What each step admitted, ended and computed, on a pool that earlier jobs have or have not left full.
std::vector<int64_t> schedule_of(uint64_t seed, bool has_states, int keep_ms, int64_t& cells_yielded) {
  Dice dice(seed);
  Shape shape{dice.between(1, 8), 96, dice.between(96, 300), dice.between(8, 64), 8, 3, true};
  shape.has_states = has_states;
  Rig rig(shape);
  std::vector<int64_t> schedule;
  OwnerId owner = 0;
  for (int round = 0; round < 4; ++round) {
    for (int count = 0; count < 8; ++count) {
      Request request = plain_request(0, dice.between(10, 60), dice.between(1, 20), dice.between(0, 1000));
      request.owner = ++owner;
      request.keep_ms = keep_ms;
      run(rig, request);
    }
    const Stats before = rig.engine.stats();
    for (int count = 0; count < 16; ++count) {
      Request request = plain_request(0, dice.between(1, 40), dice.between(1, 28), count);
      request.sampling.ignore_eos = dice.one_in(2);
      request.choices = dice.between(1, std::min(2, shape.slots));
      request.probe_tokens = dice.one_in(5) ? 2 : 0;
      request.owner = ++owner;
      // A job that saves a state for itself takes one step more to do so.
      request.keep_ms = has_states ? 0 : keep_ms;
      rig.submit(request);
    }
    while (!rig.engine.idle()) {
      rig.step();
      schedule.insert(schedule.end(),
                      {rig.admissions, rig.engine.stats().jobs_running, rig.model.tokens_decoded});
    }
    cells_yielded += std::max<int64_t>(0, before.kv_tokens_kept - rig.engine.stats().kv_tokens_kept);
  }
  for (const auto& [id, record] : rig.records) EXPECT_EQ(record.ending, Ending::kCompleted);
  rig.engine.set_time(keep_ms);
  EXPECT_EQ(held(rig), 0);
  return schedule;
}

TEST_P(Kept, JobsRunInTheVerySameStepsWhetherOrNotKeptPrefixesFillThePool) {
  int64_t cells_yielded = 0;
  for (uint64_t seed = 0; seed < 60 && !HasFailure(); ++seed) {
    EXPECT_EQ(schedule_of(seed, GetParam(), kKeepMs, cells_yielded),
              schedule_of(seed, GetParam(), 0, cells_yielded))
        << "seed " << seed;
  }
  EXPECT_GT(cells_yielded, 2000) << "the runs hardly reach what is to be tested";
}

}  // namespace
}  // namespace plateau
