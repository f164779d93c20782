// The CUDA kernel's source against the reference, on the emulator.
#include <gtest/gtest.h>

#include "cuda/attention_case.h"
#include "test/cuda/emulated_attention.h"
#include "test/dice.h"

namespace plateau::cuda {
namespace {

std::vector<float> attend(const AttentionCase& step, int least_piece = 64) {
  const AttentionCase::Recipe& recipe = step.recipe;
  AttentionArguments arguments{};
  arguments.queries = step.queries.data();
  arguments.query_token_stride = int64_t{step.heads} * recipe.width;
  arguments.query_head_stride = recipe.width;
  arguments.keys = step.keys.data();
  arguments.values = step.values.data();
  arguments.sinks = recipe.has_sinks ? step.sinks.data() : nullptr;
  arguments.width = recipe.width;
  arguments.heads = step.heads;
  arguments.kv_heads = recipe.kv_heads;
  arguments.window_size = recipe.window.size;
  arguments.window_chunked = recipe.window.chunked;
  arguments.scale = step.scale;
  arguments.soft_cap = recipe.soft_cap;
  StepPlan::Limits limits = step.limits();
  limits.least_piece = least_piece;
  return emulate_attention(limits, step.runs, arguments);
}

AttentionCase::Recipe random_recipe(Dice& dice) {
  constexpr std::array kGroups{1, 2, 3, 4, 7, 8, 16, 64};
  AttentionCase::Recipe recipe{64 << dice.between(0, 2), dice.between(1, 2), kGroups[dice.between(0, 7)], {}};
  for (int left = dice.between(1, 3); left > 0; --left) {
    const int tokens = dice.one_in(2) ? 1 : dice.between(1, 80 / recipe.group + 1);
    recipe.sequences.push_back(
        {tokens + (dice.one_in(4) ? 0 : dice.between(0, 9600 / recipe.width + 40)), tokens});
  }
  if (dice.one_in(3)) recipe.window = {dice.between(1, 70), dice.one_in(2)};
  if (dice.one_in(3)) recipe.soft_cap = dice.real(2, 50);
  recipe.has_sinks = dice.one_in(3);
  return recipe;
}

TEST(CudaAttention, MatchesTheReferenceOnRandomSteps) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    Dice dice(seed);
    const AttentionCase step(random_recipe(dice), seed);
    ASSERT_LT(step.error_of(attend(step)), AttentionCase::kTolerance) << "seed " << seed;
  }
}

TEST(CudaAttention, MergesPiecesThatAWindowOrCausalityLeavesEmpty) {
  // The last piece holds position 192 alone, which only the last of the three tokens sees.
  for (const Window window : {Window{}, Window{20, false}, Window{64, true}}) {
    const AttentionCase step({64, 1, 4, {{193, 3}}, window, 0, true}, 1);
    EXPECT_LT(step.error_of(attend(step)), AttentionCase::kTolerance) << window.size;
  }
}

TEST(CudaAttention, GivesTheSameAnswerWholeAndInPieces) {
  const AttentionCase step({128, 1, 4, {{300, 1}}}, 2);
  const std::vector<float> whole = attend(step, 512);
  const std::vector<float> pieces = attend(step, 64);
  EXPECT_NE(whole, pieces) << "the order of summing should differ";
  for (size_t at = 0; at < whole.size(); ++at) ASSERT_NEAR(whole[at], pieces[at], 2e-3);
}

TEST(CudaAttention, KeepsOneSequencesNanFromTheOthers) {
  AttentionCase step({64, 1, 2, {{70, 1}, {33, 2}}}, 3);
  const std::vector<float> before = attend(step);
  step.values[static_cast<size_t>(step.runs[0].cells[5]) * 64] = 0x7E00;
  const std::vector<float> after = attend(step);
  EXPECT_TRUE(std::isnan(after[0]));
  EXPECT_TRUE(std::equal(after.begin() + 128, after.end(), before.begin() + 128));
}

TEST(AttentionCase, TellsAWrongAnswerFromARightOne) {
  const AttentionCase::Recipe plain{64, 1, 2, {{90, 20}}};
  const std::vector<float> outputs = attend(AttentionCase(plain, 4));
  for (const AttentionCase::Recipe& other : {AttentionCase::Recipe{64, 1, 2, {{90, 20}}, {70, false}},
                                             AttentionCase::Recipe{64, 1, 2, {{90, 20}}, {}, 20},
                                             AttentionCase::Recipe{64, 1, 2, {{90, 20}}, {}, 0, true}}) {
    EXPECT_GT(AttentionCase(other, 4).error_of(outputs), 5 * AttentionCase::kTolerance);
  }
}

TEST(Emulator, ShowsACopyThatWasNotWaitedFor) {
  alignas(16) static uint16_t shared[8];
  alignas(16) const uint16_t global[8] = {7};
  uint16_t early = 0;
  run_grid(1, 1, [&] {
    if (threadIdx.x > 0) return;
    start_copy(shared, global);
    early = shared[0];
    wait_for_copies();
  });
  EXPECT_EQ(early, 0xFFFF);
  EXPECT_EQ(shared[0], 7);
}

TEST(EmulatorDeathTest, EndsOnThreadsThatDiverge) {
  EXPECT_DEATH(run_grid(1, 1, [] { threadIdx.x < 32 ? synchronize_block() : void(); }), "each barrier");
  EXPECT_DEATH(run_grid(1, 1, [] { threadIdx.x % 2 == 0 ? from_lane_across(0, 1) : 0; }), "together");
}

}  // namespace
}  // namespace plateau::cuda
