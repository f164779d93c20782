// The int8 matrix kernel. A tile is one or two panels times a few tokens. Within a block the sums are exact
// integers, and blocks are added in order, so every tile size gives the same bits.
#pragma once

#include <type_traits>

#include "cpu/kernels.h"
#include "cpu/x86/prefetcher.h"
#include "cpu/x86/quantize.h"

namespace plateau {
namespace {

// Across a panel's rows.
inline constexpr int kPanelVectors = kPanelRows / kLanes;
// As many as leave the sums that are being added to in registers.
inline constexpr int kTileTokens = kLanes == 16 ? 8 : 4;
// With AVX-512 a panel is one vector, so each load of an input serves only one product, and loads set the
// pace. A wide tile has two panels and half the tokens. With AVX2 it is the usual tile.
inline constexpr int kWidePanels = 2 / kPanelVectors;
inline constexpr int kWideTokens = kTileTokens / kWidePanels;

template <typename Block>
constexpr bool kIsQ8 = std::is_same_v<Block, Q8_0Block>;

template <typename Block>
Ints weight_codes(const Block& block, int quad, int vector) {
  if constexpr (kIsQ8<Block>) return load<Ints>(block.codes[quad][vector * kLanes]);
  constexpr int kHalf = kBlockQuads / 2;
  const Ints nibbles = load<Ints>(block.codes[quad % kHalf][vector * kLanes]);
  return (quad < kHalf ? nibbles : nibbles >> 4) & 0x0F0F0F0F;
}

inline Ints input_codes(const InputBlock& input, int quad) {
  return broadcast(&input.codes[quad * kQuadColumns]);
}

template <typename Block, int kPanels, int kTokens>
class Tile {
  static constexpr int kRows = kPanels * kPanelRows;
  static constexpr int kVectors = kPanels * kPanelVectors;

 public:
  Tile(const PanelTask& task, const Route* routes) : task_(task), routes_(routes) {
    UNROLLED(int token = 0; token < kTokens; ++token) {
      inputs_[token] = task.inputs + routes[token].input * task.input_stride;
    }
  }

  [[gnu::always_inline]] void multiply(int first_row, Prefetcher& prefetcher) const {
    const Block* panel = reinterpret_cast<const Block*>(task_.panels) + first_row / kPanelRows * task_.blocks;
    Floats sums[kTokens][kVectors] = {};
    for (int block = 0; block < task_.blocks; ++block) {
      prefetcher.step();
      Ints dots[kTokens][kVectors] = {};
      add_dots(panel + block, block, dots);
      add_scaled(panel + block, block, dots, sums);
    }
    const int rows = task_.rows - first_row;
    UNROLLED(int token = 0; token < kTokens; ++token) {
      UNROLLED(Floats & sum : sums[token]) sum *= KERNEL_VNNI ? 1 : inputs_[token]->scale;
      float* outputs = task_.outputs + routes_[token].output * task_.output_stride + first_row;
      if (rows >= kRows) {
        UNROLLED(int vector = 0; vector < kVectors; ++vector)
        store(outputs + vector * kLanes, with_biases(sums[token][vector], first_row + vector * kLanes));
      } else {
        float all[kRows];
        UNROLLED(int vector = 0; vector < kVectors; ++vector)
        store(all + vector * kLanes, sums[token][vector]);
        std::memcpy(outputs, all, rows * sizeof(float));
      }
    }
  }

 private:
  // The block that has this vector's rows, given that of the tile's first panel.
  const Block& block_of(const Block* first, int vector) const {
    return first[vector / kPanelVectors * task_.blocks];
  }

  Floats with_biases(Floats sums, int row) const {
    return task_.biases != nullptr ? sums + widen(task_.biases + row) : sums;
  }

#if KERNEL_VNNI
  [[gnu::always_inline]] void add_dots(const Block* weights, int block,
                                       Ints (&dots)[kTokens][kVectors]) const {
    UNROLLED(int token = 0; token < kTokens && kIsQ8<Block>; ++token) {
      UNROLLED(Ints & dot : dots[token]) dot = broadcast(&inputs_[token][block].correction);
    }
    UNROLLED(int quad = 0; quad < kBlockQuads; ++quad) {
      UNROLLED(int token = 0; token < kTokens; ++token) {
        const Ints codes = input_codes(inputs_[token][block], quad);
        UNROLLED(int vector = 0; vector < kVectors; ++vector) {
          dots[token][vector] =
              add_quad_products(dots[token][vector],
                                weight_codes(block_of(weights, vector), quad, vector % kPanelVectors), codes);
        }
      }
    }
  }
#else
  // The even quads are added in 16 bits and then widened, and so are the odd ones. On the way a sum may wrap
  // round, but it ends in range.
  [[gnu::always_inline]] void add_dots(const Block* weights, int block,
                                       Ints (&dots)[kTokens][kVectors]) const {
    UNROLLED(int parity = 0; parity < 2; ++parity) {
      Ints sums[kTokens][kVectors] = {};
      UNROLLED(int token = 0; token < kTokens && kIsQ8<Block>; ++token) {
        UNROLLED(Ints & sum : sums[token]) sum = broadcast(inputs_[token][block].group_corrections[parity]);
      }
      UNROLLED(int quad = parity; quad < kBlockQuads; quad += 2) {
        UNROLLED(int token = 0; token < kTokens; ++token) {
          const Ints codes = input_codes(inputs_[token][block], quad);
          UNROLLED(int vector = 0; vector < kVectors; ++vector) {
            Ints& sum = sums[token][vector];
            sum = add_shorts(
                sum,
                multiply_pairs(weight_codes(block_of(weights, vector), quad, vector % kPanelVectors), codes));
            pin(sum);
          }
        }
      }
      UNROLLED(int token = 0; token < kTokens; ++token) {
        const Ints multipliers = broadcast(inputs_[token][block].group_multipliers[parity]);
        UNROLLED(int vector = 0; vector < kVectors; ++vector) {
          dots[token][vector] += multiply_shorts(sums[token][vector], multipliers);
          pin(dots[token][vector]);
        }
      }
    }
  }
#endif

  [[gnu::always_inline]] void add_scaled(const Block* weights, int block,
                                         const Ints (&dots)[kTokens][kVectors],
                                         Floats (&sums)[kTokens][kVectors]) const {
    UNROLLED(int vector = 0; vector < kVectors; ++vector) {
      const Block& own = block_of(weights, vector);
      const int row = vector % kPanelVectors * kLanes;
      const Floats scales = widen(own.scales + row);
      Floats minimums = scales * -8.0F;
      if constexpr (std::is_same_v<Block, Q4_1Block>) minimums = widen(own.minimums + row);
      UNROLLED(int token = 0; token < kTokens; ++token) {
        const InputBlock& input = inputs_[token][block];
        Floats& sum = sums[token][vector];
        const auto dot = __builtin_convertvector(dots[token][vector], Floats);
        sum = multiply_add(dot, KERNEL_VNNI ? scales * input.scale : scales, sum);
        if constexpr (!kIsQ8<Block>) sum = multiply_add(minimums, splat(input.sum), sum);
      }
    }
  }

  const PanelTask& task_;
  const Route* routes_;
  const InputBlock* inputs_[kTokens];
};

// Tiles of one size, for as many of the tokens from `token` to `end` as fill them. Gives the first that is
// left.
template <typename Block, int kPanels, int kTokens>
int multiply_tiles(const PanelTask& task, int token, int end, Prefetcher& shared_prefetcher) {
  Prefetcher prefetcher = shared_prefetcher;  // A copy that no store can alias.
  for (; token + kTokens <= end; token += kTokens) {
    const Tile<Block, kPanels, kTokens> tile(task, task.routes + token);
    for (int row = 0; row < task.rows; row += kPanels * kPanelRows) tile.multiply(row, prefetcher);
  }
  shared_prefetcher = prefetcher;
  return token;
}

// Whole tiles first, and then smaller ones for the tokens that are left.
template <typename Block, int kTokens>
void multiply_from(const PanelTask& task, int token, Prefetcher& prefetcher) {
  token = multiply_tiles<Block, 1, kTokens>(task, token, task.tokens, prefetcher);
  if constexpr (kTokens > 1) multiply_from<Block, (kTokens > 4 ? 4 : kTokens - 1)>(task, token, prefetcher);
}

// Tokens that fit one tile wait for memory, and a single pass suits that best.
inline int tile_panels(int tokens) { return tokens > kTileTokens ? kWidePanels : 1; }

// Each tile passes over all of the task's weights, and fetches its share of those that follow them.
template <typename Block>
void multiply_blocks(const PanelTask& task) {
  const int panels = (task.rows + kPanelRows - 1) / kPanelRows;
  const int blocks = panels * task.blocks;
  const bool is_wide = tile_panels(task.tokens) == kWidePanels && panels % kWidePanels == 0;
  const int wide_passes = is_wide ? task.tokens / kWideTokens : 0;
  const int wide_tokens = wide_passes * kWideTokens;
  const int other_passes = (task.tokens - wide_tokens + kTileTokens - 1) / kTileTokens;
  Prefetcher prefetcher(task.panels, sizeof(Block) * blocks,
                        wide_passes * (blocks / kWidePanels) + other_passes * blocks);
  multiply_tiles<Block, kWidePanels, kWideTokens>(task, 0, wide_tokens, prefetcher);
  multiply_from<Block, kTileTokens>(task, wide_tokens, prefetcher);
}

inline void multiply_panels(const PanelTask& task) {
  if (task.type == PanelType::kQ8_0) multiply_blocks<Q8_0Block>(task);
  if (task.type == PanelType::kQ4_0) multiply_blocks<Q4_0Block>(task);
  if (task.type == PanelType::kQ4_1) multiply_blocks<Q4_1Block>(task);
}

}  // namespace
}  // namespace plateau
