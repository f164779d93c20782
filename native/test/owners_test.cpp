// Owners take turns by tokens, whatever the priorities, lengths and numbers of their jobs.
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

// Keeps as many jobs of each owner waiting as a worker's look-ahead would.
class Crowd {
 public:
  using Maker = std::function<Request()>;

  void join(OwnerId owner, Maker make) { makers_[owner] = std::move(make); }

  void run(int steps) {
    for (int step = 0; step < steps; ++step) {
      for (const auto& [owner, make] : makers_) top_up(owner, make);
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
  void top_up(OwnerId owner, const Maker& make) {
    std::vector<JobId>& waiting = waiting_[owner];
    std::erase_if(waiting, [&](JobId id) { return rig.records[id].admitted_after >= 0; });
    while (std::ssize(waiting) < kFourSlots.slots) {
      Request request = make();
      request.owner = owner;
      waiting.push_back(rig.submit(request));
      sent_[waiting.back()] = request;
    }
  }

  std::map<OwnerId, Maker> makers_;
  std::map<OwnerId, std::vector<JobId>> waiting_;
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

TEST(Owners, TwoGetEqualTokensWhateverTheirJobsAreLike) {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    Dice dice(seed);
    Crowd crowd;
    for (const OwnerId owner : {1, 2}) {
      const int prompt_tokens = dice.one_in(2) ? 4 : 150;
      const int max_tokens = dice.one_in(2) ? 6 : 200;
      const int choices = dice.one_in(3) ? 2 : 1;
      const bool is_foreseen = dice.one_in(2);
      crowd.join(owner, [=, &dice] {
        Request request = request_of(owner, prompt_tokens, dice.between(max_tokens / 2, max_tokens));
        request.choices = choices;
        request.priority = static_cast<int>(owner);
        // With a stop string, the forecast no longer takes the limit for the length.
        if (!is_foreseen) request.stops.emplace_back("never said");
        return request;
      });
    }
    crowd.run(5000);
    EXPECT_NEAR(crowd.share_of(1), 0.5, 0.03) << "seed " << seed;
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

}  // namespace
}  // namespace plateau
