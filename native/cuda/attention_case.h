// A step of attention on seeded random numbers, and its right answer by the textbook formula. The kernel is
// held to it at every start on the real card, and in the property tests on an emulated one.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cuda/step_plan.h"
#include "kv/step_layout.h"

namespace plateau::cuda {

struct AttentionCase {
  // The last `tokens` of a sequence's `length` positions are in the step.
  struct Sequence {
    int length;
    int tokens;
  };

  struct Recipe {
    int width;
    int kv_heads;
    int group;
    std::vector<Sequence> sequences;
    Window window{};
    float soft_cap = 0;
    bool has_sinks = false;
  };

  // Scores and weights pass through 16-bit floats. A kernel with a mistake is off by 0.05 or more.
  static constexpr float kTolerance = 0.01F;

  // Every seed gives the same sizes. Cells lie scattered, and those that no sequence holds are NaN.
  AttentionCase(const Recipe& recipe, uint64_t seed);
  AttentionCase(const AttentionCase&) = delete;

  StepPlan::Limits limits() const;
  // The largest difference from the right answer. Infinite if an output is not a number.
  float error_of(std::span<const float> outputs) const;

  Recipe recipe;
  int heads;
  int tokens = 0;
  int cells = 0;
  float scale;
  // In the layouts of `AttentionArguments`. Queries are laid out as outputs are.
  std::vector<float> queries;
  std::vector<uint16_t> keys;
  std::vector<uint16_t> values;
  std::vector<float> sinks;
  std::vector<TokenRun> runs;

 private:
  std::vector<double> right_answer(const TokenRun& run, int token, int head) const;

  std::vector<Cell> tables_;
};

}  // namespace plateau::cuda
