// The matrix kernel, for weights of every type.
//
// It takes a tile's rows at a time, and those in slices of columns. A slice is unpacked once, if its type
// needs that, and then every token passes over it. Columns are added in order, so slices do not show in the
// bits.
#pragma once

#include "cpu/x86/prefetcher.h"
#include "cpu/x86/quantize.h"
#include "cpu/x86/tiles.h"

namespace plateau {
namespace {

// A slice that is read in place stays in the L2 cache, and one that is unpacked in the L1 cache.
inline constexpr int kPackedSliceBytes = 96 << 10;
inline constexpr int kUnpackedSliceBytes = 20 << 10;
// Unpacking a slice takes about as long as multiplying it by this many tokens.
inline constexpr int kUnpackingTokens = 2;
inline constexpr int kTilePanels = kTileRows / kPanelRows;

template <typename Block>
using FormOf = decltype(unpack(Block{}, 0, 0));

// The sums of a tile's rows, for each of a task's tokens.
using RowSums = TileOf<Floats, PanelTask::kMostTokens>;

// Some columns of a tile's rows, where they lie in their panels. They are counted in blocks of 32.
template <typename Block>
struct PackedSlice {
  using Form = FormOf<Block>;
  static constexpr int kParts = Block::kColumns / kBlockColumns;
  static constexpr int kMostBlocks = kPackedSliceBytes / (kTilePanels * sizeof(Block)) * kParts;

  // Past the task's last panel that one repeats, and its results are dropped.
  PackedSlice(const PanelTask& task, int first_row, int first_block, int blocks)
      : first_block(first_block), blocks(blocks) {
    UNROLLED(int vector = 0; vector < kTileVectors; ++vector) {
      const ptrdiff_t panel = least(first_row + vector * kLanes, task.rows - 1) / kPanelRows;
      starts[vector] =
          reinterpret_cast<const Block*>(task.panels) + (panel * task.blocks + first_block) / kParts;
    }
  }

  [[gnu::always_inline]] Form at(int block, int vector, int part = 0) const {
    return unpack(starts[vector][block], vector * kLanes % kPanelRows, part);
  }

  int first_block;
  int blocks;
  const Block* starts[kTileVectors];
};

template <typename UnpackedForm>
struct UnpackedSlice {
  using Form = UnpackedForm;
  static constexpr int kMostBlocks =
      kUnpackedSliceBytes / sizeof(Form[kMostParts][kTileVectors]) * kMostParts;

  template <typename Block>
  [[gnu::flatten]] UnpackedSlice(const PackedSlice<Block> packed, Prefetcher& shared_prefetcher)
      : first_block(packed.first_block), blocks(packed.blocks) {
    constexpr int kParts = PackedSlice<Block>::kParts;
    Prefetcher prefetcher = shared_prefetcher;  // A copy that no store can alias.
    for (int block = 0; block < packed.blocks / kParts; ++block) {
      UNROLLED(int part = 0; part < kParts; ++part) {
        prefetcher.step(kUnpackingTokens);
        UNROLLED(int vector = 0; vector < kTileVectors; ++vector)
        forms[block * kParts + part][vector] = packed.at(block, vector, part);
      }
    }
    shared_prefetcher = prefetcher;
  }

  const Form& at(int block, int vector) const { return forms[block][vector]; }

  int first_block;
  int blocks;
  Form forms[kMostBlocks][kTileVectors];
};

template <typename Form>
const InputOf<Form>* inputs_of(const PanelTask& task, int token) {
  return reinterpret_cast<const InputOf<Form>*>(task.inputs + task.routes[token].input * task.input_stride);
}

// Adds a slice's products to the sums of the tokens from `begin` to `end`, which are at most `kTokens`.
template <typename Slice, int kTokens = kTileTokens<typename Slice::Form>>
[[gnu::noinline]] void multiply_tile(const PanelTask& task, const Slice& slice, int begin, int end,
                                     RowSums& row_sums, Prefetcher& shared_prefetcher) {
  using Form = typename Slice::Form;
  if constexpr (kTokens > 1) {
    if (end - begin < kTokens)
      return multiply_tile<Slice, kTokens - 1>(task, slice, begin, end, row_sums, shared_prefetcher);
  }
  Prefetcher prefetcher = shared_prefetcher;
  const InputOf<Form>* starts[kTokens];
  UNROLLED(int token = 0; token < kTokens; ++token)
  starts[token] = inputs_of<Form>(task, begin + token) + slice.first_block;
  TileOf<Floats, kTokens> sums = {};
  if (slice.first_block > 0)
    for_tile<kTokens>([&](int token, int vector)
                          INLINED { sums[token][vector] = row_sums[begin + token][vector]; });
  for (int block = 0; block < slice.blocks; ++block) {
    prefetcher.step(kTokens);
    const InputOf<Form>* inputs[kTokens];
    UNROLLED(int token = 0; token < kTokens; ++token) inputs[token] = starts[token] + block;
    const Form& first = slice.at(block, 0);
    const Form& second = slice.at(block, 1);
    const Form* const weights[kTileVectors] = {&first, &second};
    add_block<kTokens>(weights, inputs, sums);
  }
  for_tile<kTokens>([&](int token, int vector)
                        INLINED { row_sums[begin + token][vector] = sums[token][vector]; });
  shared_prefetcher = prefetcher;
}

template <typename Form>
void store_rows(const PanelTask& task, int first_row, int begin, int end, const RowSums& sums) {
  for (int token = begin; token < end; ++token) {
    float* outputs = task.outputs + task.routes[token].output * task.output_stride;
    UNROLLED(int vector = 0; vector < kTileVectors; ++vector) {
      const int row = first_row + vector * kLanes;
      const Floats sum = finished_sum<Form>(sums[token][vector], *inputs_of<Form>(task, token));
      if (row + kLanes <= task.rows) {
        store(outputs + row, task.biases != nullptr ? sum + widen(task.biases + row) : sum);
      } else {
        for (int lane = 0; row + lane < task.rows; ++lane) outputs[row + lane] = sum[lane];
      }
    }
  }
}

// Tiles of nearly one size are faster than full ones and a small last one.
template <typename Slice>
void multiply_slice(const PanelTask& task, const Slice& slice, int first_row, RowSums& sums,
                    Prefetcher& prefetcher) {
  constexpr int kMostTokens = kTileTokens<typename Slice::Form>;
  const int tiles = (task.tokens + kMostTokens - 1) / kMostTokens;
  for (int tile = 0, begin = 0; tile < tiles; ++tile) {
    const int end = begin + (task.tokens + tile) / tiles;
    multiply_tile(task, slice, begin, end, sums, prefetcher);
    // The next tile then hides the wait for these lines.
    if (slice.first_block + slice.blocks == task.blocks)
      store_rows<typename Slice::Form>(task, first_row, begin, end, sums);
    begin = end;
  }
}

// While a tile's rows are multiplied, the rows that follow them are fetched from memory.
template <typename Block>
void multiply_blocks(const PanelTask& task) {
  using Form = FormOf<Block>;
  using Slice = std::conditional_t<kIsView<Form>, PackedSlice<Block>, UnpackedSlice<Form>>;
  const size_t panel_bytes = sizeof(Block) * task.blocks / PackedSlice<Block>::kParts;
  const int steps = task.blocks * (task.tokens + (kIsView<Form> ? 0 : kUnpackingTokens));
  RowSums sums;
  for (int row = 0; row < task.rows; row += kTileRows) {
    Prefetcher prefetcher(task.panels + row / kPanelRows * panel_bytes, kTilePanels * panel_bytes, steps);
    for (int block = 0; block < task.blocks; block += Slice::kMostBlocks) {
      const PackedSlice<Block> packed(task, row, block, least(Slice::kMostBlocks, task.blocks - block));
      if constexpr (kIsView<Form>)
        multiply_slice(task, packed, row, sums, prefetcher);
      else
        multiply_slice(task, Slice(packed, prefetcher), row, sums, prefetcher);
    }
  }
}

inline void multiply_panels(const PanelTask& task) {
  with_block_type(task.type, [&]<typename Block>() { multiply_blocks<Block>(task); });
}

inline void prepare_inputs(WeightType type, const float* inputs, int blocks, InputLine* prepared) {
  with_block_type(type, [&]<typename Block>() {
    convert_inputs(inputs, blocks, reinterpret_cast<InputOf<FormOf<Block>>*>(prepared));
  });
}

inline void read_row(const PanelMatrix& matrix, int row, float* weights) {
  with_block_type(matrix.type, [&]<typename Block>() {
    const auto* panel = reinterpret_cast<const Block*>(matrix.data + row / kPanelRows * matrix.panel_bytes());
    for (int first = 0; first < matrix.columns; first += kBlockColumns) {
      const auto form = unpack(panel[first / Block::kColumns], row % kPanelRows / kLanes * kLanes,
                               first % Block::kColumns / kBlockColumns);
      for (int column = 0; column < kBlockColumns; ++column)
        weights[first + column] = weight_at(form, row % kLanes, column);
    }
  });
}

}  // namespace
}  // namespace plateau
