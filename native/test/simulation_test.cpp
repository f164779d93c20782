// Random submits, cancels and failures on random shapes. One seed replays a whole run.
#include "test/random_jobs.h"
#include "test/rig.h"

namespace plateau {
namespace {

// The parameter says whether the model has states.
class AnyModel : public testing::TestWithParam<bool> {};
INSTANTIATE_TEST_SUITE_P(Simulation, AnyModel, testing::Bool());

// Few pictures at few places, so that jobs often have one in common, or differ only by a picture.
void add_random_images(Request& request, Dice& dice) {
  request.prompt_logprobs.reset();
  const int text_after = std::max<int>(0, std::ssize(request.prompt) - dice.between(0, 1) * 14);
  for (int count = dice.between(1, 2); count > 0; --count) {
    const ImageSize size = std::array<ImageSize, 3>{{{3, 4}, {4, 2}, {1, 1}}}[dice.between(0, 2)];
    add_image(request, static_cast<int>(request.prompt.size()) - text_after, size, dice.between(0, 1));
  }
}

struct Tally {
  int64_t images_encoded = 0;
  int64_t images_shared = 0;
  int64_t images_failed = 0;
  std::map<Ending, int> endings;
  int64_t shared_cells = 0;
  int64_t kept_cells = 0;
  int64_t draft_tokens_accepted = 0;
};

// A job's prompt, and its first answer so far.
std::vector<Token> transcript_of(const Request& request, const Record& record) {
  std::vector<Token> tokens = request.prompt;
  const auto answer = record.answer.tokens.find(0);
  if (answer != record.answer.tokens.end())
    tokens.insert(tokens.end(), answer->second.begin(), answer->second.end());
  return tokens;
}

// The most that a job can have had from its own owner: the longest start that it has in common with another
// of that owner's jobs that the engine had admitted by then. An answer counts only if it was kept.
int64_t shareable_within_owner(JobId id, const std::map<JobId, Request>& requests, const Rig& rig) {
  const Request& request = requests.at(id);
  int64_t longest = 0;
  for (const auto& [other_id, other] : requests) {
    const int admitted_after = rig.records.at(other_id).admitted_after;
    const bool had_started = admitted_after >= 0 && admitted_after < rig.records.at(id).ended_after;
    if (other_id == id || other.owner != request.owner || !had_started) continue;
    const auto tokens = other.keep_ms > 0 ? transcript_of(other, rig.records.at(other_id)) : other.prompt;
    const auto end = std::ranges::mismatch(request.prompt, tokens).in1;
    longest = std::max<int64_t>(longest, end - request.prompt.begin());
  }
  return longest;
}

void simulate(uint64_t seed, bool has_states, bool sees, Tally& tally) {
  SCOPED_TRACE("seed " + std::to_string(seed));
  Dice dice(seed);
  Shape shape = random_shape(dice, has_states);
  if (sees) shape.images = FakeTower::kLimits;
  const bool has_encoder = !has_states && !sees && dice.one_in(6);
  const bool is_purely_recurrent = has_states && dice.one_in(4);
  const ModelTraits traits{2, is_purely_recurrent ? 0 : 100,
                           has_encoder ? std::optional<Token>(0) : std::nullopt};
  // The run alone has no drafts and no states, so it also shows that neither changes an answer.
  Rig rig(shape, {traits.adapters, traits.cell_bytes, traits.decoder_start, seed % 4 > 0});
  rig.model.repeats = seed % 2 == 1;
  rig.model.fails = [&] { return dice.one_in(60); };
  rig.model.fake_tower.calls_per_tile = 1 + static_cast<int>(seed % 3);
  rig.model.fake_tower.fails = rig.model.fake_tower.gives_nan = [&] { return dice.one_in(80); };
  rig.has_pixels = [&](JobId /*id*/) { return dice.one_in(2); };

  std::map<JobId, Request> requests;
  for (int tick = 0; tick < 120; ++tick) {
    for (int burst = dice.one_in(8) ? dice.between(1, 6) : 0; burst > 0; --burst) {
      Request request = random_request(dice);
      if (sees && !dice.one_in(4)) add_random_images(request, dice);
      if (const auto earlier = requests.find(requests.size() - dice.between(0, 20));
          earlier != requests.end() && dice.one_in(2)) {
        // A later turn, which is not always of the same owner.
        request.prompt = transcript_of(earlier->second, rig.records[earlier->first]);
        request.images = earlier->second.images;
        request.prompt.insert(request.prompt.end(), {dice.one_in(2) ? FakeModel::kEnd : 1, 2, 3});
        if (!dice.one_in(4)) request.owner = earlier->second.owner;
      }
      requests[rig.submit(in_scope(request, dice.one_in(2) ? request.owner + 1 : kNoScope))] = request;
    }
    if (dice.one_in(20)) rig.engine.end_scope(dice.between(1, 3));
    if (dice.one_in(6)) rig.engine.cancel(requests.size() - dice.between(0, 8));
    rig.engine.set_time(tick);
    rig.step();
    ASSERT_EQ(rig.engine.stats().kv_tokens_used, rig.model.cells_used());
    ASSERT_GE(rig.engine.stats().state_bytes_used, rig.model.states_used() * FakeModel::kStateBytes);
  }
  rig.drain();
  for (ScopeId scope = 1; scope <= 3; ++scope) rig.engine.end_scope(scope);
  rig.engine.set_time(119 + kMostKeepMs);

  const Stats idle = rig.engine.stats();
  EXPECT_EQ(idle.kv_tokens_used + idle.scratch_bytes_used + idle.slots_used + idle.audit_failures, 0);
  EXPECT_EQ(
      rig.model.cells_used() + rig.model.pages_spanned() + rig.model.states_used() + idle.state_bytes_used,
      0);
  EXPECT_FALSE(rig.model.fake_tower.is_open);
  tally.draft_tokens_accepted += idle.draft_tokens_accepted;

  shape.has_states = false;
  Rig alone(shape, traits);
  alone.model.repeats = rig.model.repeats;
  for (const auto& [id, record] : rig.records) {
    ASSERT_TRUE(record.ending) << "job " << id << " never ended";
    ++tally.endings[record.ending.value_or(Ending::kFailed)];
    tally.shared_cells += record.receipt.kv_tokens_shared;
    tally.kept_cells += record.receipt.kv_tokens_kept;
    EXPECT_EQ(record.receipt.retained_bytes, 0);
    EXPECT_LE(record.receipt.kv_tokens_peak, record.receipt.kv_tokens_reserved);
    EXPECT_LE(record.receipt.kv_tokens_shared, shareable_within_owner(id, requests, rig))
        << "job " << id << " shared another owner's prefix";
    tally.images_failed += record.code == "image_failed" ? 1 : 0;
    if (record.ending != Ending::kCompleted) continue;
    EXPECT_EQ(record.receipt.images_encoded, record.pixels_asked);
    tally.images_encoded += record.receipt.images_encoded;
    if (requests[id].max_tokens > 0) tally.images_shared += std::ssize(record.images) - record.pixels_asked;
    const int states = requests[id].sequences() + (requests[id].probe_tokens > 0 ? 1 : 0);
    EXPECT_EQ(record.receipt.state_bytes_reserved, states * rig.model.traits().state_bytes);
    Request unkept = requests[id];
    unkept.keep_ms = 0;
    const JobId twin = alone.submit(unkept);
    alone.drain();
    EXPECT_EQ(record.answer.ends.size(), requests[id].choices);
    EXPECT_TRUE(record.answer == alone.records[twin].answer) << "job " << id << " differs from its run alone";
  }
}

TEST_P(AnyModel, EachJobEndsOnceWithTheAnswerThatItGivesAloneAndNothingIsLeft) {
  Tally tally;
  for (uint64_t seed = 0; seed < 200 && !HasFailure(); ++seed) simulate(seed, GetParam(), false, tally);
  for (const Ending ending : {Ending::kCompleted, Ending::kCancelled, Ending::kRefused, Ending::kFailed}) {
    EXPECT_GT(tally.endings[ending], 200) << "the runs hardly reach ending " << static_cast<int>(ending);
  }
  EXPECT_GT(tally.shared_cells, 10000);
  EXPECT_GT(tally.kept_cells, 10000);
  if (GetParam())
    EXPECT_EQ(tally.draft_tokens_accepted, 0);
  else
    EXPECT_GT(tally.draft_tokens_accepted, 300);
}

TEST_P(AnyModel, SoDoesEachJobWithImagesWhosePixelsComeLateAndWhoseTowerMayFail) {
  Tally tally;
  for (uint64_t seed = 0; seed < 200 && !HasFailure(); ++seed) simulate(seed, GetParam(), true, tally);
  EXPECT_GT(tally.images_encoded, 1000);
  EXPECT_GT(tally.images_shared, 200);
  EXPECT_GT(tally.images_failed, 100);
}

TEST(Simulation, AStreamOfSmallUrgentJobsStarvesNoJob) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Dice dice(seed);
    Rig rig;
    JobId large = 0;
    for (int tick = 0; tick < 400; ++tick) {
      while (rig.engine.stats().jobs_waiting < 3)
        rig.submit(plain_request(0, dice.between(1, 30), dice.between(1, 8), tick));
      if (tick == 20) {
        Request request = plain_request(0, 200, 40);
        request.choices = 4;
        request.priority = 11;
        request.adapter = 1;
        large = rig.submit(request);
      }
      rig.step();
    }
    EXPECT_EQ(rig.records[large].ending, Ending::kCompleted);
  }
}

}  // namespace
}  // namespace plateau
