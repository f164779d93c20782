// What the simulation's invariants do not pin down: how much is computed, in what order, and what is refused.
#include <cmath>

#include "core/prompt_lookup.h"
#include "test/rig.h"

namespace plateau {
namespace {

TEST(Sharing, JobsThatArriveTogetherComputeTheirPrefixOnce) {
  Rig rig;
  for (uint64_t seed = 0; seed < 4; ++seed) rig.submit(plain_request(200, 5, 4, seed));
  rig.step();
  EXPECT_EQ(rig.engine.stats().jobs_running, 4) << "four whole prompts would not fit the pool";
  rig.drain();
  EXPECT_EQ(rig.engine.stats().prompt_tokens_computed, 200 + 4 * 5);
  EXPECT_EQ(rig.records[4].receipt.kv_tokens_shared, 200);
  EXPECT_EQ(rig.records[4].receipt.kv_tokens_reserved, 5 + 4);
}

TEST(Sharing, APrefixStaysForWaitingJobsAndGoesWithTheLastOfThem) {
  Rig rig({1, 256, 256, 32, 8, 3, true});
  for (uint64_t seed = 0; seed < 6; ++seed) rig.submit(plain_request(200, 5, 1, seed));
  rig.drain();
  EXPECT_EQ(rig.engine.stats().prompt_tokens_computed, 200 + 6 * 5);

  const JobId later = rig.submit(plain_request(200, 5, 1));
  rig.drain();
  EXPECT_EQ(rig.records[later].receipt.kv_tokens_shared, 0);
}

TEST(Sharing, AKeptPrefixGoesWhenItsJobIsCancelled) {
  Rig rig({1, 256, 256, 32, 8, 3, true});
  rig.submit(plain_request(20, 5, 1, 0));
  const JobId waiter = rig.submit(plain_request(20, 5, 1, 1));
  rig.step();
  EXPECT_EQ(rig.model.cells_used(), 20);
  rig.engine.cancel(waiter);
  EXPECT_EQ(rig.model.cells_used(), 0);
}

TEST(Scope, APrefixOutlastsAnEmptyEngineAndGoesWithTheScope) {
  for (const bool scored : {false, true}) {
    Rig rig;
    for (uint64_t seed = 0; seed < 6; ++seed) {
      Request request = plain_request(200, 5, 1, seed);
      if (scored) request.prompt_logprobs = 0;
      const JobId id = rig.submit(in_scope(request, 1));
      rig.drain();
      EXPECT_EQ(rig.records[id].receipt.kv_tokens_shared, seed == 0 ? 0 : scored ? 199 : 200);
      EXPECT_EQ(rig.model.cells_used(), 204) << "only the latest prompt is held, less its last token";
    }
    rig.engine.end_scope(2);
    EXPECT_EQ(rig.model.cells_used(), 204);
    rig.engine.end_scope(1);
    EXPECT_EQ(rig.model.cells_used() + rig.engine.stats().scratch_bytes_used, 0);
  }
}

TEST(Scope, TheLatestJobIsKeptThoughAnEarlierOneEndsAfterIt) {
  Rig rig;
  rig.submit(in_scope(plain_request(0, 100, 30), 1));
  rig.submit(in_scope(plain_request(100, 5, 1, 1), 1));
  rig.drain();
  EXPECT_EQ(rig.model.cells_used(), 104);
  const JobId next = rig.submit(in_scope(plain_request(100, 5, 1, 2), 1));
  rig.drain();
  EXPECT_EQ(rig.records[next].receipt.kv_tokens_shared, 100);
}

TEST(Scope, NothingIsKeptWhileALaterJobRunsOrWaits) {
  for (const int slots : {1, 2}) {
    Rig rig({slots, 256, 256, 64, 8, 3, true});
    const JobId first = rig.submit(in_scope(plain_request(30, 5, 1), 1));
    rig.submit(in_scope(plain_request(0, 5, 8), 1));
    rig.step();
    ASSERT_EQ(rig.records[first].ending, Ending::kCompleted);
    EXPECT_EQ(rig.model.cells_used(), slots == 1 ? 0 : 5);
  }
}

TEST(Scope, AKeptPrefixGivesWayToAJobThatNeedsItsCells) {
  Rig rig({4, 256, 256, 32, 8, 3, true});
  rig.submit(in_scope(plain_request(200, 5, 1), 1));
  rig.drain();
  const JobId other = rig.submit(plain_request(0, 250, 6));
  rig.drain();
  EXPECT_EQ(rig.records[other].ending, Ending::kCompleted);
  EXPECT_EQ(rig.model.cells_used(), 0);
}

TEST(Sharing, ScoredPromptsShareTheirScores) {
  Rig rig;
  for (uint64_t seed = 0; seed < 4; ++seed) {
    Request request = plain_request(100, 3, 0, seed);
    request.prompt_logprobs = 0;
    rig.submit(request);
  }
  rig.drain();
  EXPECT_EQ(rig.model.tokens_decoded, 99 + 4 * 3);
  EXPECT_EQ(rig.records[4].answer.scores[Rig::kPrompt].size(), 102);
}

TEST(Nan, FailsItsJobAloneHoweverTheLogitsAreUsedAndThenThePoolIsErased) {
  constexpr Token kBad = 22;
  const std::vector<void (*)(Request&)> uses{
      [](Request&) {},
      [](Request& request) { request.sampling.temperature = 1; },
      [](Request& request) { request.beams = 2; },
      [](Request& request) { request.grammar = {Pattern::kAnyEven}; },
      [](Request& request) {
        request.grammar = {Pattern::kAnyEven};
        request.sampling.temperature = 1;
        request.sampling.top_k = 2;
      },
      [](Request& request) {
        request.prompt.push_back(1);
        request.prompt_logprobs = 0;
        request.max_tokens = 0;
      },
  };
  for (const auto use : uses) {
    Rig rig;
    rig.model.nan_token = kBad;
    Request bystander = plain_request(0, 5, 6);
    bystander.sampling.logit_bias = {{kBad, -100}};
    Request request = plain_request(0, 5, 4, 1);
    request.prompt.push_back(kBad);
    use(request);
    const JobId before = rig.submit(bystander);
    const JobId failing = rig.submit(request);
    rig.step();
    const JobId after = rig.submit(bystander);
    rig.step();
    EXPECT_EQ(rig.records[failing].ending, Ending::kFailed);
    EXPECT_EQ(rig.records[failing].code, "invalid_logits");
    EXPECT_EQ(rig.records[after].admitted_after, -1) << "it must wait for a clean pool";
    rig.drain();
    EXPECT_EQ(rig.model.erasures, 1);
    EXPECT_EQ(rig.records[before].ending, Ending::kCompleted);
    EXPECT_TRUE(rig.records[after].answer == rig.records[before].answer);
    EXPECT_EQ(rig.engine.stats().audit_failures, 0);
  }
}

TEST(Receipt, ShowsABufferThatGrewWhileTheJobRan) {
  Rig rig;
  const JobId during = rig.submit(plain_request(0, 5, 3));
  rig.step();
  rig.model.buffers += 64;
  rig.drain();
  const JobId later = rig.submit(plain_request(0, 5, 3));
  rig.drain();
  EXPECT_EQ(rig.records[during].receipt.retained_bytes, 64);
  EXPECT_EQ(rig.records[later].receipt.retained_bytes, 0);
}

TEST(Admission, AnUrgentJobGoesFirst) {
  Rig rig({1, 256, 256, 32, 8, 3, true});
  Request request = plain_request(0, 5, 2);
  for (const int priority : {5, 11, 5, 1}) {
    request.priority = priority;
    rig.submit(request);
  }
  rig.drain();
  std::vector<int> order;
  for (const auto& [id, record] : rig.records) order.push_back(record.admitted_after);
  EXPECT_EQ(order, (std::vector{1, 3, 2, 0}));
}

TEST(Admission, RefusesWhatCanNeverRun) {
  const auto code_for = [](const std::function<void(Request&)>& change) {
    Rig rig;
    Request request = plain_request(0, 56, 200);
    change(request);
    const JobId id = rig.submit(request);
    rig.drain();
    return rig.records[id].code;
  };
  EXPECT_EQ(code_for([](Request&) {}), "");
  EXPECT_EQ(code_for([](Request& request) { ++request.max_tokens; }), "context_length_exceeded");
  EXPECT_EQ(code_for([](Request& request) { request.max_tokens = INT32_MAX; }), "context_length_exceeded");
  EXPECT_EQ(code_for([](Request& request) { request.choices = 3; }), "kv_pool_exceeded");
  EXPECT_EQ(code_for([](Request& request) { request.beams = 5; }), "slots_exceeded");
  EXPECT_EQ(code_for([](Request& request) { request.prompt.clear(); }), "empty_prompt");
  EXPECT_EQ(code_for([](Request& request) { request.prompt[3] = FakeModel::kTokens; }), "invalid_token");
  EXPECT_EQ(code_for([](Request& request) { request.sampling.logit_bias = {{-1, 1}}; }), "invalid_token");
  EXPECT_EQ(code_for([](Request& request) { request.logprobs = 4; }), "invalid_value");
  EXPECT_EQ(code_for([](Request& request) { request.adapter = 2; }), "invalid_value");
  EXPECT_EQ(code_for([](Request& request) { request.sampling.temperature = NAN; }), "invalid_value");
}

TEST(Grammar, ForcedTokensTakeNoStepsOfTheirOwn) {
  Rig rig;
  Request request = plain_request(0, 5, 40);
  request.grammar = {1, 2, 3, 4, 5, Pattern::kAnyEven, 6, 7, 8, 9, Pattern::kAnyEven, 10, 11};
  const JobId id = rig.submit(request);
  rig.drain();
  EXPECT_EQ(rig.records[id].answer.tokens[0].size(), 13);
  EXPECT_EQ(rig.engine.stats().steps, 3);
}

TEST(Drafts, ComeFromTheLongestAndThenTheLatestMatch) {
  const auto draft_of = [](const std::vector<Token>& prompt, const std::vector<Token>& answer) {
    std::vector<Token> draft(3);
    draft.resize(draft_by_lookup(prompt, answer, draft));
    return draft;
  };
  EXPECT_EQ(draft_of({1, 2, 3, 4, 5, 6, 9, 2, 3, 7, 1}, {2, 3}), (std::vector{4, 5, 6}));
  EXPECT_EQ(draft_of({2, 3, 4, 9, 2, 3, 7, 8, 1}, {2, 3}), (std::vector{7, 8, 1}));
  EXPECT_EQ(draft_of({3, 4, 5}, {6}), std::vector<Token>{});
}

TEST(Drafts, SaveStepsWhereAnAnswerRepeatsItsPrompt) {
  Rig rig(Rig::kShape, {0, 100, {}, true});
  rig.model.repeats = true;
  Request request = plain_request(21, 0, 100);
  request.sampling.temperature = 0;
  rig.submit(request);
  rig.drain();
  const Stats stats = rig.engine.stats();
  EXPECT_EQ(stats.steps + stats.draft_tokens_accepted, 100);
  EXPECT_LT(stats.steps, 80);
}

TEST(Reset, ALeakShowsInTheReceiptAndReachesNoLaterJob) {
  Rig rig({2, 256, 256, 32, 8, 3, true});
  rig.model.leaks = true;
  for (const int max_tokens : {2, 9, 2}) rig.submit(plain_request(0, 10, max_tokens));
  rig.drain();
  EXPECT_EQ(rig.records[1].receipt.retained_bytes, 11 * rig.model.traits().cell_bytes);
  EXPECT_TRUE(rig.records[3].answer == rig.records[1].answer);
  EXPECT_EQ(rig.engine.stats().audit_failures, 2);
}

// Without an end token, every beam runs to the limit, and the search is short to write out.
std::vector<Token> plain_beam_search(const Request& request) {
  using Beam = std::pair<double, std::vector<Token>>;
  std::vector<Beam> beams{{0, request.prompt}};
  for (int length = 0; length < request.max_tokens; ++length) {
    std::vector<Beam> longer;
    for (const auto& [logprob, tokens] : beams) {
      uint64_t hash = 0;
      for (const Token token : tokens) hash = FakeModel::fold(FakeModel::fold(hash, token), kNoAdapter);
      const std::vector<float> logits = FakeModel::logits_for(hash);
      double total = 0;
      for (const float logit : logits) total += std::exp(logit);
      for (Token token = 0; token < FakeModel::kTokens; ++token) {
        longer.emplace_back(logprob + logits[token] - std::log(total), tokens).second.push_back(token);
      }
    }
    std::sort(longer.rbegin(), longer.rend());
    beams.assign(longer.begin(), longer.begin() + request.beams);
  }
  return {beams[0].second.begin() + std::ssize(request.prompt), beams[0].second.end()};
}

TEST(Beams, FindWhatAPlainSearchFindsAndHoldCommonCellsOnce) {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    Rig rig;
    Request request = plain_request(0, 10, 30, seed);
    request.beams = 2 + static_cast<int>(seed % 3);
    const JobId id = rig.submit(request);
    rig.drain();
    EXPECT_EQ(rig.records[id].answer.tokens[0], plain_beam_search(request));
    EXPECT_LT(rig.records[id].receipt.kv_tokens_peak, 10 + 29 * request.beams);
  }
}

}  // namespace
}  // namespace plateau
