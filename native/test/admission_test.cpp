// Admission by a safe order: what a generous limit costs, and who may pass whom.
#include "test/rig.h"

namespace plateau {
namespace {

// It runs to its limit, and the engine cannot tell beforehand.
Request endless_request(int shared, int own, int max_tokens, uint64_t seed) {
  Request request = plain_request(shared, own, max_tokens, seed);
  request.sampling.ignore_eos = false;
  request.sampling.logit_bias = {{FakeModel::kEnd, -100}};
  return request;
}

int64_t steps_for(const Shape& shape, const std::vector<Request>& requests) {
  Rig rig(shape);
  for (const Request& request : requests) rig.submit(request);
  rig.drain();
  for (const auto& [id, record] : rig.records) EXPECT_EQ(record.ending, Ending::kCompleted);
  return rig.engine.stats().steps;
}

TEST(SafeOrder, AGenerousLimitCostsNothingUntilItIsUsed) {
  const auto chats = [](int max_tokens) {
    std::vector<Request> requests;
    for (uint64_t seed = 0; seed < 32; ++seed) {
      Request& request = requests.emplace_back(plain_request(0, 60, max_tokens, seed));
      request.sampling.ignore_eos = false;
    }
    return requests;
  };
  const Shape shape{16, 4096, 6144, 256, 32, 3, true};
  EXPECT_EQ(steps_for(shape, chats(4000)), steps_for(shape, chats(200)));
}

TEST(SafeOrder, JobsThatAllUseTheirWholeLimitAllFinishWithNothingComputedTwice) {
  int64_t overcommitted_steps = 0;
  for (uint64_t seed = 0; seed < 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Dice dice(seed);
    const Shape shape{dice.between(3, 8), 96, dice.between(160, 260), 32, 8, 3, true};
    Rig rig(shape);
    std::map<JobId, Request> requests;
    int64_t tokens = 0;
    for (int count = 0; count < 14; ++count) {
      Request request =
          endless_request(dice.between(0, 1) * 20, dice.between(1, 12), dice.between(1, 60), count);
      request.adapter = dice.between(kNoAdapter, 0);
      request.choices = dice.one_in(4) ? 2 : 1;
      request.beams = dice.one_in(6) ? 2 : 1;
      requests[rig.submit(request)] = request;
      tokens += std::ssize(request.prompt) + request.sequences() * (request.max_tokens - 1);
    }
    for (int steps = 0; !rig.engine.idle(); ++steps) {
      ASSERT_LT(steps, 10000) << "the engine is stuck";
      rig.step();
      int64_t limits = 0;
      for (const auto& [id, record] : rig.records) {
        if (record.admitted_after >= 0 && !record.ending)
          limits += requests[id].sequences() * requests[id].max_tokens;
      }
      overcommitted_steps += limits > shape.kv_tokens ? 1 : 0;
    }
    for (const auto& [id, record] : rig.records) {
      ASSERT_EQ(record.ending, Ending::kCompleted);
      EXPECT_EQ(record.answer.tokens.at(0).size(), requests[id].max_tokens);
    }
    EXPECT_EQ(rig.model.tokens_decoded, tokens - rig.engine.stats().prompt_tokens_shared);
    EXPECT_EQ(rig.model.pages_spanned(), 0);
  }
  EXPECT_GT(overcommitted_steps, 500) << "the runs hardly reach what is to be tested";
}

TEST(SafeOrder, LongAnswersSoonRunAsManyAtOnceAsFitWhole) {
  std::vector<Request> requests;
  for (uint64_t seed = 0; seed < 120; ++seed) requests.push_back(endless_request(0, 4, 60, seed));
  // Six fit whole, which would take 20 rounds of 60 steps.
  EXPECT_LT(steps_for({16, 96, 6 * 64, 32, 16, 3, true}, requests), 1.25 * 20 * 60);
}

TEST(SafeOrder, AStreamOfSmallJobsDoesNotStarveALongAnswerOfCells) {
  Rig rig({8, 256, 256, 32, 8, 3, true});
  const JobId long_job = rig.submit(endless_request(0, 6, 250, 0));
  for (int tick = 0; tick < 1500; ++tick) {
    while (rig.engine.stats().jobs_waiting < 3) rig.submit(endless_request(0, 5, 3 + tick % 5, tick));
    rig.step();
  }
  EXPECT_EQ(rig.records[long_job].ending, Ending::kCompleted);
}

TEST(Passing, JobsThatFitPassOneThatDoesNotButOnlyEightTimes) {
  Rig rig({4, 256, 256, 32, 8, 3, true});
  rig.submit(plain_request(0, 100, 100));
  const JobId large = rig.submit(plain_request(0, 200, 10, 1));
  for (uint64_t seed = 0; seed < 20; ++seed) rig.submit(plain_request(0, 4, 2, seed));
  rig.drain();
  EXPECT_EQ(rig.records[large].admitted_after, 1 + WaitingLine::kMostOvertakes);
}

TEST(Passing, OlderJobsPassAnUrgentOneOnlyEightTimesToo) {
  Rig rig({4, 256, 256, 32, 8, 3, true});
  rig.submit(plain_request(0, 100, 100));
  rig.step();
  for (uint64_t seed = 0; seed < 20; ++seed) rig.submit(plain_request(0, 4, 2, seed));
  Request request = plain_request(0, 200, 10, 1);
  request.priority = -1;
  const JobId urgent = rig.submit(request);
  rig.drain();
  EXPECT_EQ(rig.records[urgent].admitted_after, 1 + WaitingLine::kMostOvertakes);
}

}  // namespace
}  // namespace plateau
