// What the host tells the attention kernels. Both compilers read this file.
#pragma once

#include <cstdint>

namespace plateau::cuda {

constexpr int kWarpLanes = 32;
constexpr int kBlockWarps = 4;
constexpr int kBlockThreads = kBlockWarps * kWarpLanes;
// A row is one query head of one token. A warp takes as many as a tensor core multiplies at once.
constexpr int kWarpRows = 16;
constexpr int kTileRows = kBlockWarps * kWarpRows;

// One block's work for one KV head: some adjacent tokens of a sequence, against a range of its positions.
struct Tile {
  static constexpr int32_t kWhole = -1;

  int32_t first_token;
  int32_t tokens;
  int32_t first_position;
  // Where the sequence's page table starts in `AttentionArguments::tables`.
  int32_t table;
  int32_t begin;
  int32_t end;
  // Where its first token's partial result goes, if the range is only a piece of what the tokens see.
  int32_t partial;
};

// Tokens whose positions were split into pieces. Their partial results lie piece by piece.
struct Merge {
  int32_t first_token;
  int32_t tokens;
  int32_t first_partial;
  int32_t pieces;
};

struct StepCounts {
  int32_t tiles;
  int32_t merges;
};

// A partial result is the weighted sum of values, then the highest score, then the sum of the weights.
constexpr int kPartialExtras = 2;

// Nothing here changes between steps of one width, so a CUDA graph can hold it. The step is in device memory.
struct AttentionArguments {
  const StepCounts* counts;
  const Tile* tiles;
  const Merge* merges;
  const int32_t* tables;
  // [partial][head][width + kPartialExtras]
  float* partials;

  const float* queries;
  int64_t query_token_stride;
  int64_t query_head_stride;
  // 16-bit floats, as [cell][KV head][width].
  const uint16_t* keys;
  const uint16_t* values;
  // [token][head][width]
  float* outputs;
  // For each head, a score that takes weight and has no value. May be null.
  const float* sinks;

  int32_t width;
  int32_t heads;
  int32_t kv_heads;
  // As in kv/step_layout.h.
  int32_t window_size;
  bool window_chunked;
  float scale;
  // 0 for none.
  float soft_cap;
};

}  // namespace plateau::cuda
