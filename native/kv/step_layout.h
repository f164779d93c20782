// What attention needs to know of a step, on any device: which tokens attend, and to which cells.
// The CPU's kernel reads this as it is, CUDA's gets tiles made from it, and llama.cpp's attention a mask.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

namespace plateau {

// The index of one token's place in the KV pool.
using Cell = int32_t;

// Tokens that follow each other both in a step and in their sequence.
struct TokenRun {
  // Longer runs are cut, so that each is a fair task for one thread.
  static constexpr int kMostTokens = 24;
  // An encoder's runs fill whole vectors, since its attention gives each token a lane.
  static constexpr int kMostEncoderTokens = 32;

  // The sequence's page table, which includes these tokens.
  const Cell* cells;
  // In the step.
  int first_token;
  int first_position;
  int tokens;
  // For an encoder, whose tokens see ahead too: the length of their prompt. Otherwise 0.
  int prompt_tokens = 0;
  // In a hybrid model, the row of each recurrent layer's states that these tokens advance.
  int sequence = 0;
  // If this run and the one before it are one token each: how many cells their tables start with in common.
  int common_cells = 0;
};

inline void count_common_cells(std::span<TokenRun> runs) {
  for (size_t index = 1; index < runs.size(); ++index) {
    const TokenRun& before = runs[index - 1];
    TokenRun& run = runs[index];
    if (before.tokens > 1 || run.tokens > 1) continue;
    const Cell* end = run.cells + std::min(run.first_position, before.first_position);
    run.common_cells = static_cast<int>(std::mismatch(run.cells, end, before.cells).first - run.cells);
  }
}

// How far back a token sees.
struct Window {
  // In positions, the token's own included. 0 is all the way.
  int size = 0;
  // Whether the window jumps from one multiple of its size to the next, instead of sliding.
  bool chunked = false;

  // Always inlined, because the kernels call it (see simd/vector.h).
  [[gnu::always_inline]] int first_visible(int position) const {
    if (size == 0 || position < size) return 0;
    return chunked ? position / size * size : position - size + 1;
  }
};

}  // namespace plateau
