// The matrix kernel for panels of floats. A tile is some of a panel's rows times a few tokens, and adds one
// outer product for each column. Columns are added in order, so every tile size gives the same bits.
#pragma once

#include "cpu/kernels.h"
#include "cpu/x86/prefetcher.h"

namespace plateau {
namespace {

// The sums take 24 of AVX-512's 32 registers, or 12 of AVX2's 16.
inline constexpr int kFloatTileTokens = 6;
inline constexpr int kFloatTileVectors = kLanes / 4;
// A panel is taken this many columns at a time, so that they and the next stay in the L2 cache.
inline constexpr int kSliceColumns = 384;

// Some columns of a panel. Between two slices, the sums wait in the outputs.
template <typename Element>
class Slice {
 public:
  Slice(const FloatPanelTask& task, int first_column)
      : task_(task),
        first_column_(first_column),
        columns_(least(kSliceColumns, task.columns - first_column)),
        weights_(reinterpret_cast<const Element*>(task.panel) + ptrdiff_t{first_column} * kFloatPanelRows),
        prefetcher_(weights_, sizeof(Element) * columns_ * kFloatPanelRows, steps()) {}

  // Whole tiles first, and then smaller ones for the tokens that are left.
  template <int kTokens = kFloatTileTokens>
  void multiply_from(int token) {
    for (; token + kTokens <= task_.tokens; token += kTokens) {
      for (int row = 0; row < kFloatPanelRows; row += kTileRows) multiply_tile<kTokens>(token, row);
    }
    if constexpr (kTokens > 1) multiply_from<(kTokens > 4 ? 4 : kTokens - 1)>(token);
  }

 private:
  static constexpr int kTileRows = kFloatTileVectors * kLanes;

  // The blocks that all the tiles go through.
  int steps() const {
    const int tiles =
        (task_.tokens + kFloatTileTokens - 1) / kFloatTileTokens * (kFloatPanelRows / kTileRows);
    return tiles * (columns_ / kBlockColumns);
  }

  template <int kTokens>
  void multiply_tile(int first_token, int row) {
    const float* inputs = task_.inputs + first_token * task_.input_stride + first_column_;
    float* outputs = task_.outputs + first_token * task_.output_stride + row;
    const auto output = [&](int token, int vector) {
      return outputs + token * task_.output_stride + vector * kLanes;
    };
    Floats sums[kTokens][kFloatTileVectors];
    UNROLLED(int token = 0; token < kTokens; ++token) {
      UNROLLED(int vector = 0; vector < kFloatTileVectors; ++vector)
      sums[token][vector] = first_column_ > 0 ? widen(output(token, vector)) : Floats{};
    }
    for (int block = 0; block < columns_; block += kBlockColumns) {
      prefetcher_.step();
#pragma GCC unroll 2
      for (int column = block; column < block + kBlockColumns; ++column)
        add_outer_product(weights_ + ptrdiff_t{column} * kFloatPanelRows + row, inputs + column, sums);
    }
    const bool adds_biases = task_.biases != nullptr && first_column_ + columns_ == task_.columns;
    UNROLLED(int vector = 0; vector < kFloatTileVectors; ++vector) {
      const Floats biases = adds_biases ? widen(task_.biases + row + vector * kLanes) : Floats{};
      UNROLLED(int token = 0; token < kTokens; ++token)
      store(output(token, vector), sums[token][vector] + biases);
    }
  }

  template <int kTokens>
  [[gnu::always_inline]] void add_outer_product(const Element* weights, const float* inputs,
                                                Floats (&sums)[kTokens][kFloatTileVectors]) const {
    Floats parts[kFloatTileVectors];
    UNROLLED(int vector = 0; vector < kFloatTileVectors; ++vector)
    parts[vector] = widen(weights + vector * kLanes);
    UNROLLED(int token = 0; token < kTokens; ++token) {
      const Floats input = splat(inputs[token * task_.input_stride]);
      UNROLLED(int vector = 0; vector < kFloatTileVectors; ++vector)
      sums[token][vector] = multiply_add(parts[vector], input, sums[token][vector]);
    }
  }

  const FloatPanelTask& task_;
  int first_column_;
  int columns_;
  const Element* weights_;
  Prefetcher prefetcher_;
};

template <typename Element>
void multiply_slices(const FloatPanelTask& task) {
  for (int column = 0; column < task.columns; column += kSliceColumns)
    Slice<Element>(task, column).multiply_from(0);
}

inline void multiply_float_panel(const FloatPanelTask& task) {
  if (task.type == FloatType::kF32) multiply_slices<float>(task);
  if (task.type == FloatType::kF16) multiply_slices<Half>(task);
  if (task.type == FloatType::kBf16) multiply_slices<Bfloat>(task);
}

}  // namespace
}  // namespace plateau
