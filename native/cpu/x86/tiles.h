// The innermost loops of a product. A tile is two vectors of rows times a few tokens, with its sums in
// registers. `add_block` adds the products of 32 columns, for each form of weights in unpack.h.
//
// A token's sum goes through the same operations in a tile of any size, so it has the same bits.
#pragma once

#include <type_traits>

#include "cpu/kernels.h"
#include "cpu/x86/unpack.h"

namespace plateau {
namespace {

inline constexpr int kTileVectors = 2;
inline constexpr int kTileRows = kTileVectors * kLanes;

// How a token's inputs are held for weights of that form.
template <typename Form>
using InputOf =
    std::conditional_t<kHasCodes<Form>, InputBlock,
                       std::conditional_t<std::is_same_v<Form, BfloatPairsView>, BfloatInputs, FloatInputs>>;

// As many as leave the sums in registers. Codes need a second set of them, for the integers.
template <typename Form>
constexpr int kTileTokens = kLanes == 16 ? (kHasCodes<Form> ? 6 : 8) : (kHasCodes<Form> ? 4 : 5);

template <typename Vector, int kTokens>
using TileOf = Vector[kTokens][kTileVectors];

// Calls `visit(token, vector)` for each of a tile's registers.
template <int kTokens, typename Visit>
[[gnu::always_inline]] inline void for_tile(Visit visit) {
  UNROLLED(int token = 0; token < kTokens; ++token) {
    UNROLLED(int vector = 0; vector < kTileVectors; ++vector) visit(token, vector);
  }
}

// Adds the products of the codes of 16 columns. Without VNNI they are summed in 16 bits, and then widened by
// their group's multiplier. On the way such a sum may wrap round, but it ends in range (quantize.h).
template <int kTokens, typename Form>
[[gnu::always_inline]] inline void add_half(const Form* const* weights, const InputBlock* const* inputs,
                                            int half, TileOf<Ints, kTokens>& dots) {
  const auto for_quads = [&](TileOf<Ints, kTokens>& sums, auto add_products) INLINED {
    UNROLLED(int quad = 4 * half; quad < 4 * half + 4; ++quad) {
      Ints codes[kTileVectors];
      UNROLLED(int vector = 0; vector < kTileVectors; ++vector)
      pin(codes[vector] = weights[vector]->quads[quad]);
      UNROLLED(int token = 0; token < kTokens; ++token) {
        Ints input = broadcast(&inputs[token]->codes[quad * kQuadColumns]);
        pin(input);
        UNROLLED(int vector = 0; vector < kTileVectors; ++vector)
        pin(sums[token][vector] = add_products(sums[token][vector], codes[vector], input));
      }
    }
  };
#if KERNEL_VNNI
  for_quads(dots, add_quad_products);
#else
  TileOf<Ints, kTokens> shorts = {};
  if constexpr (!kHasMinimum<Form>) {
    for_tile<kTokens>([&](int token, int vector) INLINED {
      shorts[token][vector] = broadcast(&inputs[token]->half_corrections[half]);
    });
  }
  for_quads(shorts,
            [](Ints sums, Ints codes, Ints input) { return add_shorts(sums, multiply_pairs(codes, input)); });
  for_tile<kTokens>([&](int token, int vector) INLINED {
    dots[token][vector] +=
        multiply_shorts(shorts[token][vector], broadcast(inputs[token]->group_multipliers[half]));
    pin(dots[token][vector]);
  });
#endif
}

// Without VNNI all of a token's blocks share a scale, which is applied to the finished sum.
inline Floats times_input_scale(Floats values, const InputBlock& input) {
  return KERNEL_VNNI ? values * input.scale : values;
}

template <typename Form>
Floats finished_sum(Floats sum, const InputOf<Form>& input) {
  if constexpr (kHasCodes<Form> && !KERNEL_VNNI) return sum * input.scale;
  return sum;
}

template <int kTokens, typename Form>
[[gnu::always_inline]] inline void add_block(const Form* const* weights, const InputBlock* const* inputs,
                                             TileOf<Floats, kTokens>& sums) {
  // The integer sums of each half become floats, or else only those of both.
  UNROLLED(int half = 0; half < (kHasHalves<Form> ? 2 : 1); ++half) {
    TileOf<Ints, kTokens> dots = {};
    if constexpr (KERNEL_VNNI && !kHasMinimum<Form>) {
      for_tile<kTokens>([&](int token, int vector) INLINED {
        const InputBlock& input = *inputs[token];
        dots[token][vector] = broadcast(kHasHalves<Form> ? &input.half_corrections[half] : &input.correction);
      });
    }
    add_half<kTokens>(weights, inputs, half, dots);
    if constexpr (!kHasHalves<Form>) add_half<kTokens>(weights, inputs, 1, dots);
    for_tile<kTokens>([&](int token, int vector) INLINED {
      const Form& form = *weights[vector];
      const InputBlock& input = *inputs[token];
      Floats& sum = sums[token][vector];
      const Floats dot = to_floats(dots[token][vector]);
      if constexpr (kHasHalves<Form>)
        sum = multiply_add(dot, times_input_scale(form.scales[half], input), sum);
      else
        sum = multiply_add(dot, times_input_scale(form.scale, input), sum);
      if constexpr (kHasMinimum<Form>) sum = multiply_add(form.minimum, splat(input.sum), sum);
    });
  }
}

template <int kTokens, typename Form>
[[gnu::always_inline]] inline void add_block(const Form* const* weights, const FloatInputs* const* inputs,
                                             TileOf<Floats, kTokens>& sums) {
#pragma GCC unroll 2
  for (int first = 0; first < kBlockColumns; first += 2) {
    UNROLLED(int column = 0; column < 2; ++column) {
      for_tile<kTokens>([&](int token, int vector) INLINED {
        sums[token][vector] = multiply_add(weights[vector]->column(first + column),
                                           splat(inputs[token]->values[first + column]), sums[token][vector]);
      });
    }
  }
}

#if KERNEL_BF16
template <int kTokens>
[[gnu::always_inline]] inline void add_block(const BfloatPairsView* const* weights,
                                             const BfloatInputs* const* inputs,
                                             TileOf<Floats, kTokens>& sums) {
#pragma GCC unroll 4
  for (int pair = 0; pair < kBlockColumns / 2; ++pair) {
    for_tile<kTokens>([&](int token, int vector) INLINED {
      sums[token][vector] = add_bfloat_products(sums[token][vector], weights[vector]->pair(pair),
                                                broadcast(&inputs[token]->pairs[pair]));
    });
  }
}
#endif

}  // namespace
}  // namespace plateau
