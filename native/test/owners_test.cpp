// Owners take turns by tokens, whatever the priorities, lengths and numbers of their jobs.
// They share no prefix.
#include <gtest/gtest.h>

#include <functional>
#include <map>
#include <vector>

#include "test/rig.h"

namespace plateau {
namespace {

constexpr Shape kFourSlots{4, 512, 4096, 64, 8, 3, true};

Request request_of(OwnerId owner, int prompt_tokens, int max_tokens, uint64_t seed = 0) {
  Request request = plain_request(0, prompt_tokens, max_tokens, seed);
  request.owner = owner;
  return request;
}

// Keeps some jobs of each owner waiting, as a worker's look-ahead does.
class Crowd {
 public:
  using Maker = std::function<Request()>;

  void join(OwnerId owner, Maker make, int look_ahead = kFourSlots.slots) {
    members_[owner] = {std::move(make), look_ahead, {}};
  }

  void run(int steps) {
    for (int step = 0; step < steps; ++step) {
      for (auto& [owner, member] : members_) top_up(owner, member);
      rig.step();
    }
  }

  // Of the tokens of the jobs that have ended since `forget`.
  double share_of(OwnerId owner) const {
    double own = 0;
    double all = 0;
    for (const auto& [id, request] : sent_) {
      const Record& record = rig.records.at(id);
      if (!record.ending) continue;
      auto tokens = static_cast<double>(request.prompt.size());
      for (const auto& [choice, answer] : record.answer.tokens) tokens += static_cast<double>(answer.size());
      all += tokens;
      own += request.owner == owner ? tokens : 0;
    }
    return own / all;
  }

  void forget() { sent_.clear(); }

  Rig rig{kFourSlots};

 private:
  struct Member {
    Maker make;
    int look_ahead;
    std::vector<JobId> waiting;
  };

  void top_up(OwnerId owner, Member& member) {
    std::vector<JobId>& waiting = member.waiting;
    std::erase_if(waiting, [&](JobId id) { return rig.records[id].admitted_after >= 0; });
    while (std::ssize(waiting) < member.look_ahead) {
      Request request = member.make();
      request.owner = owner;
      waiting.push_back(rig.submit(request));
      sent_[waiting.back()] = request;
    }
  }

  std::map<OwnerId, Member> members_;
  std::map<JobId, Request> sent_;
};

TEST(Owners, ANewcomerGetsTheNextFreeSlotWhateverItsPriority) {
  Rig rig(kFourSlots);
  for (uint64_t seed = 0; seed < 1000; ++seed) rig.submit(request_of(1, 5, 10, seed));
  for (int step = 0; step < 95; ++step) rig.step();
  const int started = rig.admissions;
  Request request = request_of(2, 5, 10);
  request.priority = 10;
  const JobId newcomer = rig.submit(request);
  rig.drain();
  EXPECT_EQ(rig.records[newcomer].admitted_after, started);
}

// One owner's traffic: jobs or a batch's rows, with long or short prompts and answers.
Crowd::Maker random_traffic(OwnerId owner, Dice& dice) {
  const int prompt_tokens = dice.one_in(2) ? 4 : 150;
  const int max_tokens = dice.one_in(2) ? 6 : 200;
  const int choices = dice.one_in(3) ? 2 : 1;
  const bool is_foreseen = dice.one_in(2);
  const bool repeats_its_prompt = dice.one_in(2);
  const bool is_batch = dice.one_in(3);
  const int priority = is_batch ? 1 << 22 : dice.between(1, 10);
  return [=, &dice] {
    Request request = request_of(owner, prompt_tokens, dice.between(max_tokens / 2, max_tokens),
                                 repeats_its_prompt ? 0 : dice.between(0, 1000));
    request.choices = choices;
    request.priority = priority;
    // With a stop string, the forecast no longer takes the limit for the length.
    if (!is_foreseen) request.stops.emplace_back("never said");
    return in_scope(request, is_batch ? owner : kNoScope);
  };
}

TEST(Owners, AllGetEqualTokensWhateverTheirTrafficIsLikeAndANewcomerGoesNext) {
  for (uint64_t seed = 0; seed < 16; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Dice dice(seed);
    Crowd crowd;
    const OwnerId owners = dice.one_in(4) ? 3 : 2;
    for (OwnerId owner = 1; owner <= owners; ++owner)
      crowd.join(owner, random_traffic(owner, dice), kFourSlots.slots * dice.between(1, 8));
    crowd.run(5000);
    for (OwnerId owner = 1; owner <= owners; ++owner)
      EXPECT_NEAR(crowd.share_of(owner), 1.0 / static_cast<double>(owners), 0.03) << "owner " << owner;

    Request request = request_of(owners + 1, 5, 10);
    request.priority = 10;
    const int started = crowd.rig.admissions;
    const JobId newcomer = crowd.rig.submit(request);
    while (crowd.rig.admissions == started) crowd.run(1);
    EXPECT_EQ(crowd.rig.records[newcomer].admitted_after, started);
  }
}

TEST(Owners, OneThatComesLateOrAskedForLittleHasSavedNoCredit) {
  Crowd crowd;
  const auto small = [] { return request_of(0, 5, 10); };
  crowd.rig.submit(request_of(2, 5, 500));
  crowd.join(1, small);
  crowd.run(450);
  crowd.forget();
  crowd.join(2, small);
  crowd.join(3, small);
  crowd.run(300);
  for (const OwnerId owner : {1, 2, 3}) EXPECT_NEAR(crowd.share_of(owner), 1.0 / 3, 0.06) << owner;
}

TEST(Owners, CancelledJobsCostOnlyWhatTheyGenerated) {
  Crowd crowd;
  std::vector<JobId> endless(3);
  for (JobId& id : endless) id = crowd.rig.submit(request_of(1, 5, 500));
  for (const OwnerId owner : {1, 2}) crowd.join(owner, [] { return request_of(0, 5, 10); });
  crowd.run(5);
  for (const JobId id : endless) crowd.rig.engine.cancel(id);
  crowd.run(300);
  EXPECT_NEAR(crowd.share_of(1), 0.5, 0.05);
}

TEST(Owners, AnotherOwnersJobsPassOneThatDoesNotFitOnlyEightTimes) {
  Rig rig({4, 256, 256, 32, 8, 3, true});
  rig.submit(request_of(1, 100, 100));
  rig.step();
  const JobId large = rig.submit(request_of(2, 200, 10, 1));
  for (uint64_t seed = 0; seed < 20; ++seed) rig.submit(request_of(1, 4, 2, seed));
  rig.drain();
  EXPECT_EQ(rig.records[large].admitted_after, 1 + WaitingLine::kMostOvertakes);
}

// The tokens that a job of `owner` shares, when it has the prompt of owner 1's job and follows that closely.
int64_t shared_by(OwnerId owner, int slots, bool scored, ScopeId scope) {
  Rig rig({slots, 256, 512, 32, 8, 3, true});
  Request request = in_scope(request_of(1, 100, 4), scope);
  if (scored) request.prompt_logprobs = 0;
  rig.submit(request);
  // A scope keeps its prefix in an empty engine.
  if (scope != kNoScope) rig.drain();
  request.owner = owner;
  const JobId second = rig.submit(request);
  // With one slot, the prefix is kept for this job while the second runs.
  request.owner = 1;
  if (slots == 1) rig.submit(request);
  rig.drain();
  return rig.records[second].receipt.kv_tokens_shared;
}

TEST(Owners, ShareNoPrefixWhetherItIsRunningOrKept) {
  for (const int slots : {1, 2}) {
    for (const bool scored : {false, true}) {
      for (const ScopeId scope : {kNoScope, ScopeId{1}}) {
        EXPECT_EQ(shared_by(1, slots, scored, scope), 99);
        EXPECT_EQ(shared_by(2, slots, scored, scope), 0);
      }
    }
  }
}

// The parameter says whether the model has states.
class SharedSteps : public testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(Owners, SharedSteps, testing::Bool());

// Another owner's long prompts hold all but one slot, and have hardly begun. An encoder's cannot be cut.
TEST_P(SharedSteps, AShortRequestDoesNotWaitForAnotherOwnersAdmittedPrompts) {
  for (uint64_t seed = 0; seed < 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Dice dice(seed);
    Shape shape{dice.between(8, 16), 256, 4096, dice.between(16, 64), 16, 3, true};
    shape.has_states = GetParam();
    if (!GetParam() && dice.one_in(3)) {
      shape.pooling = Pooling::kWholePrompt;
      shape.vector_width = FakeModel::kTokens;
      shape.prefix_sharing = false;
      shape.step_tokens = shape.context;
    }
    Rig rig(shape);
    const auto submit = [&](OwnerId owner, int tokens, int priority) {
      Request request = plain_request(0, tokens, shape.embeds() ? 0 : 1, rig.records.size());
      request.owner = owner;
      request.priority = priority;
      return rig.submit(request);
    };
    for (int count = 1; count < shape.slots; ++count) submit(1, dice.between(200, 250), 1);
    for (int steps = dice.between(0, 3); steps > 0; --steps) rig.step();
    const JobId short_job = submit(2, dice.between(1, 8), 10);
    rig.step();
    EXPECT_EQ(rig.records[short_job].ending, Ending::kCompleted);
  }
}

// One owner has many prompts admitted, one has a single long one, and others come with one prompt each.
TEST_P(SharedSteps, OwnersShareTheStepsWhateverTheNumberOfTheirPrompts) {
  for (uint64_t seed = 0; seed < 40 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Dice dice(seed);
    Shape shape{16, 1024, 8192, dice.between(16, 64), 16, 3, true};
    shape.has_states = GetParam();
    Rig rig(shape);
    const auto submit = [&](OwnerId owner, int tokens) {
      Request request = plain_request(0, tokens, 1, rig.records.size());
      request.owner = owner;
      return rig.submit(request);
    };
    for (int count = 0; count < 12; ++count) submit(1, 500);
    const JobId single = submit(2, 1000);
    const bool has_newcomers = dice.one_in(2);
    while (!rig.records[single].ending) {
      if (has_newcomers && rig.engine.stats().jobs_running < 14)
        submit(rig.records.size(), shape.step_tokens);
      rig.step();
    }
    const int owners = has_newcomers ? 3 : 2;
    EXPECT_NEAR(static_cast<double>(rig.model.tokens_decoded), owners * 1000,
                has_newcomers ? 1000 : 2 * shape.step_tokens);
  }
}

}  // namespace
}  // namespace plateau
