// An encoder's means against plain loops in double precision.
#include "cpu/mean_pooling.h"

#include <cmath>

#include "test/x86/kernel_sets.h"

namespace plateau {
namespace {

// `states` has a row for each dimension. The prompts are cut into runs as an encoder's step cuts them.
std::vector<float> means_of(const std::vector<float>& states, const std::vector<int>& lengths, int threads) {
  std::vector<TokenRun> runs;
  int tokens = 0;
  for (const int length : lengths) {
    for (int at = 0; at < length; at += runs.back().tokens)
      runs.push_back({nullptr, tokens + at, at, std::min(TokenRun::kMostEncoderTokens, length - at), length});
    tokens += length;
  }
  const size_t width = states.size() / tokens;
  std::vector<float> means(lengths.size() * width);
  Workspace workspace(kEmulatedAvx512, threads);
  workspace.runs = runs;
  run_together(
      workspace, threads,
      MeanPooling{
          {states.data(), static_cast<size_t>(tokens)}, {means.data(), width}, static_cast<int>(width)});
  return means;
}

TEST(MeanPooling, MatchesTheReferenceAndGivesAPromptTheSameBitsAlone) {
  for (uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Dice dice(seed);
    const size_t width = dice.between(1, 40);
    std::vector<int> lengths(dice.between(1, 6));
    for (int& length : lengths) length = dice.between(1, 100);
    const size_t tokens = std::reduce(lengths.begin(), lengths.end());
    const std::vector<float> states = random_floats(dice, width * tokens);
    const std::vector<float> means = means_of(states, lengths, dice.between(1, 3));

    for (size_t prompt = 0, first = 0; prompt < lengths.size(); first += lengths[prompt++]) {
      std::vector<float> own;
      for (size_t at = 0; at < width; ++at) {
        double expected = 0;
        for (int token = 0; token < lengths[prompt]; ++token)
          expected += double{own.emplace_back(states[at * tokens + first + token])} / lengths[prompt];
        ASSERT_NEAR(means[prompt * width + at], expected, 1e-7);
      }
      ASSERT_TRUE(std::ranges::equal(means_of(own, {lengths[prompt]}, 1),
                                     std::span(means).subspan(prompt * width, width)));
    }
  }
}

TEST(MeanPooling, NotANumberReachesItsOwnPromptAndNoOther) {
  const std::vector<float> means = means_of({1, 2, NAN, 4, 5, 6, 7}, {2, 2, 3}, 1);
  EXPECT_EQ(means[0], 1.5);
  EXPECT_TRUE(std::isnan(means[1]));
  EXPECT_EQ(means[2], 6);
}

}  // namespace
}  // namespace plateau
