// How a step is padded, and divided among a GPU's blocks.
#include <gtest/gtest.h>

#include <numeric>

#include "cuda/padding.h"
#include "cuda/step_plan.h"
#include "test/allocations.h"
#include "test/dice.h"

namespace plateau::cuda {
namespace {

TEST(StepPlan, CoversEveryVisiblePositionOnceWithinItsGridAndMemory) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    Dice dice(seed);
    const int group = dice.between(1, 20);
    const StepPlan::Limits limits{
        dice.between(1, 70), dice.between(300, 9000), 512, group * dice.between(1, 32), group, 64};
    std::vector<Cell> cells(static_cast<size_t>(limits.sequences) + limits.positions);
    std::iota(cells.begin(), cells.end(), 0);
    std::vector<TokenRun> runs;
    std::vector<int> unseen;
    for (int sequence = 0; sequence < limits.sequences && unseen.size() < 400; ++sequence) {
      const int first = dice.between(0, limits.positions - 100);
      for (int token = 0, tokens = dice.one_in(6) ? dice.between(1, 100) : 1; token < tokens; ++token) {
        if (token % TokenRun::kMostTokens == 0)
          runs.push_back({&cells[sequence], static_cast<int>(unseen.size()), first + token, 0});
        ++runs.back().tokens;
        unseen.push_back(first + token + 1);
      }
    }

    StepPlan plan(limits);
    std::vector<std::byte> memory(StepPlan::host_bytes(limits));
    const int64_t allocations = Allocations::count;
    std::ranges::copy(plan.write(runs), memory.begin());
    ASSERT_EQ(Allocations::count, allocations);
    AttentionArguments arguments{};
    plan.locate(arguments, memory.data());
    const auto [attend, merge] = plan.launches(arguments, static_cast<int>(unseen.size()));
    ASSERT_LE(arguments.counts->tiles, attend.rows);
    ASSERT_LE(arguments.counts->merges, merge.rows);

    const size_t partial_bytes = sizeof(float) * limits.heads * (limits.width + kPartialExtras);
    for (const Tile& tile : std::span(arguments.tiles, arguments.counts->tiles)) {
      ASSERT_LE(tile.tokens * group, kTileRows);
      ASSERT_LE(memory.size() + (tile.partial + tile.tokens) * partial_bytes,
                tile.partial == Tile::kWhole ? SIZE_MAX : StepPlan::device_bytes(limits));
      const auto run = std::ranges::find_if(
          runs, [&](const TokenRun& each) { return tile.first_token < each.first_token + each.tokens; });
      ASSERT_EQ(arguments.tables[tile.table + tile.end - 1], run->cells[tile.end - 1]);
      for (int token = 0; token < tile.tokens; ++token)
        unseen[tile.first_token + token] -=
            std::max(0, std::min(tile.end, tile.first_position + token + 1) - tile.begin);
    }
    ASSERT_EQ(unseen, std::vector<int>(unseen.size())) << "seed " << seed;
  }
}

TEST(StepPlan, SpreadsOneLongSequenceOverTheCard) {
  const StepPlan::Limits limits{1, 8192, 1, 32, 4, 128};
  const std::vector<Cell> cells(8192);
  const TokenRun run{cells.data(), 0, 8191, 1};
  StepPlan plan(limits);
  EXPECT_EQ(reinterpret_cast<const StepCounts*>(plan.write({&run, 1}).data())->tiles, 32);
}

TEST(Padding, HoldsEveryStepInAFewSizesThatFitTheShape) {
  const Shape shape{64, 8192, 100000, 1024, 68, 0, true};
  const Padding padding(shape, 100096);
  EXPECT_EQ(padding.widths.rungs().size(), 24);
  for (int tokens = 1; tokens <= shape.step_tokens; ++tokens) {
    for (int outputs = 0; outputs <= std::min(tokens, shape.step_outputs); ++outputs) {
      const StepSize padded = padding.pad({tokens, outputs});
      ASSERT_TRUE(tokens <= padded.tokens && padded.tokens <= std::max(tokens + 15, tokens * 5 / 4));
      ASSERT_TRUE(outputs <= padded.outputs && padded.outputs <= std::min(padded.tokens, shape.step_outputs));
      ASSERT_EQ(padding.is_replayed(padded.tokens), tokens <= 128);
      if (tokens <= 128) {
        ASSERT_EQ(padded.outputs, padding.pad({padded.tokens, 0}).outputs);
      }
    }
  }
  EXPECT_EQ(padding.spans.round_up(1025), 1536);
  EXPECT_EQ(padding.spans.round_up(100096), 100096);
}

}  // namespace
}  // namespace plateau::cuda
