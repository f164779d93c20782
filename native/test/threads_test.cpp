// The engine's thread and the queues around it. These run under ThreadSanitizer too.
#include <atomic>
#include <thread>

#include "host/pump.h"
#include "test/rig.h"

namespace plateau {
namespace {

using namespace std::chrono_literals;

bool holds(const Bytes& frame, std::string_view text) {
  return std::search(frame.begin(), frame.end(), text.begin(), text.end()) != frame.end();
}

Requests streamed_request(JobId id) {
  auto request = std::make_unique<Request>(plain_request(20, 5, 12, id));
  request->id = id;
  request->stream = true;
  request->keep_ms = static_cast<int>(id % 3);
  Requests requests;
  requests.push_back(std::move(request));
  return requests;
}

TEST(Threads, EachJobEndsOnceWhileOtherThreadsSubmitCancelAndRead) {
  constexpr JobId kJobs = 300;
  FakeModel model(Rig::kShape, {});
  FakeGrammars grammars;
  Inbox<bool> readable;
  // Smaller than a frame, so that the engine waits for the reader all the time.
  Outbox outbox(61, [&] { readable.put(true); });
  Pump pump(Rig::kShape, model, grammars, outbox, [] {});
  const auto submit_from = [&](JobId first) {
    for (JobId id = first; id < kJobs; id += 2) {
      pump.submit(streamed_request(id));
      if (id % 3 == 0) pump.cancel(id / 2);
      EXPECT_LE(pump.stats().slots_used, Rig::kShape.slots);
    }
  };
  std::thread even(submit_from, 0);
  std::thread odd(submit_from, 1);

  JobId ended = 0;
  FrameReader reader;
  std::vector<bool> wakes;
  Bytes window(17);
  while (ended < kJobs && readable.take(wakes, 60s) && !wakes.empty()) {
    while (const size_t count = outbox.read(window)) {
      reader.read(std::span(window).first(count),
                  [&](const Bytes& frame) { ended += holds(frame, "retainedBytes") ? 1 : 0; });
    }
  }
  even.join();
  odd.join();
  EXPECT_EQ(ended, kJobs);
  outbox.close();
}

// Each round is three jobs on one prefix. Had the engine got them one by one, it could have ended the first,
// and dropped the prefix, before the second came.
TEST(Threads, JobsThatAreSubmittedTogetherComputeTheirPrefixOnce) {
  constexpr int kRounds = 100;
  FakeModel model(Rig::kShape, {});
  FakeGrammars grammars;
  Outbox outbox(1 << 20, [] {});
  Pump pump(Rig::kShape, model, grammars, outbox, [] {});
  for (int round = 0; round < kRounds; ++round) {
    Requests requests;
    for (int seed = 0; seed < 3; ++seed) {
      auto request = std::make_unique<Request>(plain_request(20, 5, 1, seed));
      request->id = 3 * round + seed;
      requests.push_back(std::move(request));
    }
    pump.submit(std::move(requests));
    while (pump.stats().tokens_generated < int64_t{3} * (round + 1)) std::this_thread::sleep_for(50us);
  }
  EXPECT_EQ(pump.stats().prompt_tokens_computed, kRounds * (20 + 3 * 5));
  outbox.close();
}

// Every third job is cancelled while its slot is lent, and its pixels are written all the same.
TEST(Threads, PixelsAreWrittenWhileTheEngineSteps) {
  constexpr JobId kJobs = 120;
  Shape shape = Rig::kShape;
  shape.images = FakeTower::kLimits;
  FakeModel model(shape, {});
  FakeGrammars grammars;
  Inbox<bool> readable;
  Outbox outbox(1 << 16, [&] { readable.put(true); });
  Pump pump(shape, model, grammars, outbox, [] {});
  std::vector<PromptImage> images;
  for (JobId id = 0; id < kJobs; ++id) {
    auto request = std::make_unique<Request>(plain_request(4, 5, 12));
    request->id = id;
    add_image(*request, 4, {4, 5}, id);
    images.push_back(request->images[0]);
    pump.place_images(*request);
    Requests requests;
    requests.push_back(std::move(request));
    pump.submit(std::move(requests));
  }

  JobId ended = 0;
  JobId completed = 0;
  const auto on_frame = [&](const Bytes& frame) {
    ended += holds(frame, "retainedBytes") ? 1 : 0;
    completed += holds(frame, "completed") ? 1 : 0;
    if (!holds(frame, "pixels")) return;
    // The id is a frame's first field, and the slot its last. Each is eight bytes, least significant last.
    const JobId id = frame[14];
    const int slot = frame.back();
    if (id % 3 == 0) pump.cancel(id);
    EXPECT_TRUE(pump.write_pixels(slot, 0, pixels_of(images.at(id))));
    pump.return_slot(slot);
  };
  FrameReader reader;
  std::vector<bool> wakes;
  Bytes window(256);
  while (ended < kJobs && readable.take(wakes, 60s) && !wakes.empty()) {
    while (const size_t count = outbox.read(window)) reader.read(std::span(window).first(count), on_frame);
  }
  EXPECT_EQ(ended, kJobs);
  EXPECT_EQ(completed, kJobs * 2 / 3);
  outbox.close();
}

TEST(Threads, ClosingFreesAnEngineThatWaitsForItsReader) {
  FakeModel model(Rig::kShape, {});
  FakeGrammars grammars;
  Inbox<bool> readable;
  Outbox outbox(8, [&] { readable.put(true); });
  {
    Pump pump(Rig::kShape, model, grammars, outbox, [] {});
    for (JobId id = 0; id < 20; ++id) pump.submit(streamed_request(id));
    std::vector<bool> wakes;
    readable.take(wakes, 60s);
    EXPECT_EQ(wakes.size(), 1);
    outbox.close();
  }
  Bytes window(64);
  EXPECT_EQ(outbox.read(window), 8);
}

TEST(Threads, SamplingOnSeveralGivesTheAnswersOfOne) {
  const auto answers_on = [](int threads) {
    Shape shape = Rig::kShape;
    shape.sampler_threads = threads;
    Rig rig(shape);
    for (uint64_t seed = 0; seed < 40; ++seed) {
      Request request = plain_request(10, 9, 12, seed);
      request.sampling.seed = seed;
      request.sampling.temperature = 1;
      request.sampling.top_p = seed % 2 == 0 ? 1 : 0.9F;
      request.sampling.presence_penalty = seed % 5 == 0 ? 1 : 0;
      request.choices = 1 + static_cast<int>(seed % 3);
      request.logprobs = request.prompt_logprobs = seed % 4;
      if (seed % 7 < 2) request.grammar.assign(9, Pattern::kAnyEven);
      rig.submit(std::move(request));
    }
    rig.drain();
    std::vector<Answer> answers;
    for (const auto& [id, record] : rig.records) {
      EXPECT_EQ(record.ending, Ending::kCompleted);
      answers.push_back(record.answer);
    }
    return answers;
  };
  EXPECT_TRUE(answers_on(4) == answers_on(1));
}

TEST(Threads, APoolRunsEachItemOnceAndUsesItsOtherThreads) {
  WorkerPool pool(3);
  std::vector<int> runs(50);
  for (int items = 0; items <= 50; ++items)
    pool.for_each(items, [&](int item, int /*worker*/) { ++runs[item]; });
  for (int item = 0; item < 50; ++item) EXPECT_EQ(runs[item], 50 - item);

  // Each waits for the others, so this ends only if all three run at once.
  std::atomic<int> workers_seen = 0;
  pool.for_each(3, [&](int /*item*/, int worker) {
    workers_seen |= 1 << worker;
    while (workers_seen != 7) std::this_thread::yield();
  });
}

TEST(Threads, FramesFromSeveralWritersStayWhole) {
  Outbox outbox(50, [] {});
  const auto write_frames = [&](uint8_t mark) {
    for (size_t length = 1; length <= 200; ++length) {
      Bytes frame(kHeaderBytes + length, mark);
      seal_frame(frame, 0);
      outbox.write(frame);
    }
  };
  std::thread first(write_frames, 1);
  std::thread second(write_frames, 2);
  std::map<uint8_t, size_t> lengths;
  FrameReader reader;
  for (Dice dice(1); lengths[1] + lengths[2] < 400; std::this_thread::yield()) {
    Bytes window(dice.between(1, 70));
    window.resize(outbox.read(window));
    reader.read(window, [&](const Bytes& frame) { EXPECT_EQ(frame, Bytes(++lengths[frame[0]], frame[0])); });
  }
  first.join();
  second.join();
}

TEST(Events, WritingThemAllocatesNothing) {
  size_t bytes = 0;
  const Shape shape{4, 8192, 8192, 256, 32, 20, true};
  EventWriter writer(shape, [&](std::span<const uint8_t> frames) { bytes += frames.size(); });
  Arena arena(Scores::arena_bytes(2000, 20));
  const Scores scores = Scores::take(arena, 2000, 20);
  const std::vector<Token> tokens(shape.context);

  const int64_t before = Allocations::count;
  for (JobId id = 0; id < 50; ++id) {
    writer.admitted(id);
    writer.wants_pixels(id, 0, 0);
    writer.prompt_scored(id, scores.rows(0, 40 * id));
    writer.progressed(id, {0, tokens, scores.rows(0, 1), 0, Finish::kStop});
    writer.ended(id, {}, {});
  }
  EXPECT_EQ(Allocations::count, before);
  EXPECT_GT(bytes, 50 * tokens.size() * sizeof(Token));
}

}  // namespace
}  // namespace plateau
