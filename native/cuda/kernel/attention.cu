// Paged attention on tensor cores, for decoding and prefill alike. It is FlashAttention-2's online softmax,
// with keys and values gathered through page tables, and with long ranges split as in Flash-Decoding.
//
// A block takes one tile and one KV head, so the query heads of a group read their keys once. It walks the
// tile's positions a chunk at a time, and the next chunk is on its way while this one is multiplied.
#include <cmath>

#include "cuda/kernel/arguments.h"
#ifdef __CUDACC__
#include "cuda/kernel/instructions.h"
#endif

namespace plateau::cuda {
namespace {

// Lower than any score, and finite, so that a row which has seen nothing yet makes no NaN.
constexpr float kNoScore = -1e30F;
constexpr int kCopyHalves = 8;

template <int kWidth>
struct alignas(16) Chunk {
  // Two chunks then fit in the 48 KiB of shared memory that every card gives a block.
  static constexpr int kCells = 4096 / kWidth;
  static constexpr int kThreadsPerCell = kBlockThreads / kCells;

  // The spare columns put the rows of a matrix in different memory banks.
  uint16_t keys[kCells][kWidth + kCopyHalves];
  uint16_t values[kCells][kWidth + kCopyHalves];

  __device__ static int own_row() { return static_cast<int>(threadIdx.x) / kThreadsPerCell; }

  // This thread's part of its row, which comes from `cell`.
  __device__ void start_loading(const AttentionArguments& arguments, int kv_head, int64_t cell) {
    const int64_t source = (cell * arguments.kv_heads + kv_head) * kWidth;
    const int first = static_cast<int>(threadIdx.x) % kThreadsPerCell * kCopyHalves;
#pragma unroll
    for (int offset = 0; offset < kWidth; offset += kThreadsPerCell * kCopyHalves) {
      start_copy(&keys[own_row()][first + offset], arguments.keys + source + first + offset);
      start_copy(&values[own_row()][first + offset], arguments.values + source + first + offset);
    }
  }
};

__device__ int first_visible(const AttentionArguments& arguments, int position) {
  const int size = arguments.window_size;
  if (size == 0 || position < size) return 0;
  return arguments.window_chunked ? position / size * size : position - size + 1;
}

__device__ float sink_weight(const AttentionArguments& arguments, int head, float peak) {
  return arguments.sinks != nullptr ? __expf(arguments.sinks[head] - peak) : 0;
}

__device__ float* partial_of(const AttentionArguments& arguments, int64_t partial, int head) {
  return arguments.partials + (partial * arguments.heads + head) * (arguments.width + kPartialExtras);
}

__device__ float* output_of(const AttentionArguments& arguments, int64_t token, int head) {
  return arguments.outputs + (token * arguments.heads + head) * arguments.width;
}

// One query head of one token, and its running softmax. Four adjacent lanes share a row.
struct Row {
  // Rows past the tile's end repeat its last one, and are not stored.
  bool is_real;
  // Within the tile.
  int token;
  int head;
  // The positions that it sees in this tile.
  int begin;
  int end;
  float peak = kNoScore;
  // Of this lane's columns alone.
  float weight = 0;

  __device__ Row(const AttentionArguments& arguments, const Tile& tile, int kv_head, int index) {
    const int group = arguments.heads / arguments.kv_heads;
    is_real = index < tile.tokens * group;
    index = min(index, tile.tokens * group - 1);
    token = index / group;
    head = kv_head * group + index % group;
    begin = first_visible(arguments, tile.first_position + token);
    end = min(tile.end, tile.first_position + token + 1);
  }
};

// A warp's 16 rows, in the layouts of `multiply_add`. A lane has two columns in every eight, of two rows.
template <int kWidth>
class WarpRows {
 public:
  __device__ WarpRows(const AttentionArguments& arguments, const Tile& tile, int kv_head, int first_row)
      : arguments_(arguments),
        tile_(tile),
        rows_{{arguments, tile, kv_head, first_row + lane() / 4},
              {arguments, tile, kv_head, first_row + lane() / 4 + 8}} {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const float* query = arguments.queries + rows_[side].head * arguments.query_head_stride +
                           (tile.first_token + rows_[side].token) * arguments.query_token_stride + column();
#pragma unroll
      for (int at = 0; at < kWidth; at += 8) {
        queries_[at / 16][at / 8 % 2 * 2 + side] =
            pack_halves(query[at] * arguments.scale, query[at + 1] * arguments.scale);
      }
    }
  }

  __device__ void attend(const Chunk<kWidth>& chunk, int first_position) {
    Scores scores = {};
    score(chunk, scores);
    weigh<0>(scores, first_position);
    weigh<1>(scores, first_position);
    add_values(chunk, scores);
  }

  __device__ void store() {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const Row& row = rows_[side];
      float weight = row.weight + from_lane_across(row.weight, 1);
      weight += from_lane_across(weight, 2);
      if (!row.is_real) continue;
      const bool is_whole = tile_.partial == Tile::kWhole;
      float* result = is_whole ? output_of(arguments_, tile_.first_token + row.token, row.head)
                               : partial_of(arguments_, tile_.partial + row.token, row.head);
      const float factor = is_whole ? 1 / (weight + sink_weight(arguments_, row.head, row.peak)) : 1;
#pragma unroll
      for (int at = 0; at < kWidth; at += 8) {
        result[at + column()] = sums_[at / 8][2 * side] * factor;
        result[at + column() + 1] = sums_[at / 8][2 * side + 1] * factor;
      }
      if (is_whole || column() > 0) continue;
      result[kWidth] = row.peak;
      result[kWidth + 1] = weight;
    }
  }

 private:
  static constexpr int kCells = Chunk<kWidth>::kCells;
  using Scores = float[kCells / 8][4];

  __device__ static int lane() { return static_cast<int>(threadIdx.x) % kWarpLanes; }
  __device__ static int column() { return lane() % 4 * 2; }

  __device__ void score(const Chunk<kWidth>& chunk, Scores& scores) const {
#pragma unroll
    for (int at = 0; at < kWidth; at += 16) {
#pragma unroll
      for (int cell = 0; cell < kCells; cell += 16) {
        uint32_t keys[4];
        load_matrices(keys, &chunk.keys[cell + lane() / 16 * 8 + lane() % 8][at + lane() / 8 % 2 * 8]);
        multiply_add(scores[cell / 8], queries_[at / 16], keys[0], keys[1]);
        multiply_add(scores[cell / 8 + 1], queries_[at / 16], keys[2], keys[3]);
      }
    }
  }

  // Turns one row's scores into weights. If its peak has risen, what it has summed so far shrinks to match.
  template <int kSide>
  __device__ void weigh(Scores& scores, int first_position) {
    Row& row = rows_[kSide];
    const float cap = arguments_.soft_cap;
    float peak = row.peak;
#pragma unroll
    for (int index = 0; index < kCells / 4; ++index) {
      float& score = scores[index / 2][2 * kSide + index % 2];
      const int position = first_position + index / 2 * 8 + column() + index % 2;
      if (cap != 0) score = cap * tanhf(score / cap);
      if (position < row.begin || position >= row.end) score = -INFINITY;
      peak = fmaxf(peak, score);
    }
    peak = fmaxf(peak, from_lane_across(peak, 1));
    peak = fmaxf(peak, from_lane_across(peak, 2));

    const float shrink = __expf(row.peak - peak);
    row.peak = peak;
    row.weight *= shrink;
#pragma unroll
    for (auto& sum : sums_) {
      sum[2 * kSide] *= shrink;
      sum[2 * kSide + 1] *= shrink;
    }
#pragma unroll
    for (int index = 0; index < kCells / 4; ++index) {
      float& score = scores[index / 2][2 * kSide + index % 2];
      score = __expf(score - peak);
      row.weight += score;
    }
  }

  // Two blocks of one product's result are laid out just as the left side of the next must be.
  __device__ void add_values(const Chunk<kWidth>& chunk, const Scores& weights) {
#pragma unroll
    for (int cell = 0; cell < kCells; cell += 16) {
      const auto& first = weights[cell / 8];
      const auto& second = weights[cell / 8 + 1];
      const uint32_t packed[4] = {pack_halves(first[0], first[1]), pack_halves(first[2], first[3]),
                                  pack_halves(second[0], second[1]), pack_halves(second[2], second[3])};
#pragma unroll
      for (int at = 0; at < kWidth; at += 16) {
        uint32_t values[4];
        load_matrices_transposed(values, &chunk.values[cell + lane() % 16][at + lane() / 16 * 8]);
        multiply_add(sums_[at / 8], packed, values[0], values[1]);
        multiply_add(sums_[at / 8 + 1], packed, values[2], values[3]);
      }
    }
  }

  const AttentionArguments& arguments_;
  const Tile& tile_;
  Row rows_[2];
  uint32_t queries_[kWidth / 16][4];
  float sums_[kWidth / 8][4] = {};
};

// The grid has a column for each KV head, and a row for as many tiles as a step of this width can have.
template <int kWidth>
__device__ void attend(const AttentionArguments& arguments) {
  constexpr int kCells = Chunk<kWidth>::kCells;
  __shared__ Chunk<kWidth> chunks[2];
  if (static_cast<int>(blockIdx.y) >= arguments.counts->tiles) return;
  const Tile tile = arguments.tiles[blockIdx.y];
  const int kv_head = static_cast<int>(blockIdx.x);

  // A decoding token's rows fit one warp, and the others only load. Which warp that is goes round, so that
  // the blocks on a multiprocessor use all four of its tensor cores.
  const int warp = static_cast<int>(threadIdx.x / kWarpLanes + blockIdx.x + blockIdx.y) % kBlockWarps;
  const bool has_rows = warp * kWarpRows < tile.tokens * (arguments.heads / arguments.kv_heads);
  WarpRows<kWidth> rows(arguments, tile, kv_head, warp * kWarpRows);

  // Past the end it repeats the last cell. Any other might hold a NaN, which a weight of 0 would not hide.
  const auto own_cell = [&](int chunk_position) {
    return arguments.tables[tile.table + min(chunk_position + Chunk<kWidth>::own_row(), tile.end - 1)];
  };
  const int begin = max(tile.begin, first_visible(arguments, tile.first_position));
  if (begin < tile.end) chunks[0].start_loading(arguments, kv_head, own_cell(begin));
  int next_cell = own_cell(begin + kCells);
  for (int position = begin, turn = 0; position < tile.end; position += kCells, turn ^= 1) {
    // After these two, this chunk has arrived, and no warp still reads the other.
    wait_for_copies();
    __syncthreads();
    if (position + kCells < tile.end) chunks[turn ^ 1].start_loading(arguments, kv_head, next_cell);
    next_cell = own_cell(position + 2 * kCells);
    if (has_rows) rows.attend(chunks[turn], position);
  }
  if (has_rows) rows.store();
}

}  // namespace

extern "C" {

__global__ __launch_bounds__(kBlockThreads) void attend_64(AttentionArguments arguments) {
  attend<64>(arguments);
}

__global__ __launch_bounds__(kBlockThreads) void attend_128(AttentionArguments arguments) {
  attend<128>(arguments);
}

__global__ __launch_bounds__(kBlockThreads) void attend_256(AttentionArguments arguments) {
  attend<256>(arguments);
}

// Joins the pieces of split tiles. The grid has a column for each head, and a row for each possible merge.
__global__ __launch_bounds__(kBlockThreads) void merge_pieces(AttentionArguments arguments) {
  if (static_cast<int>(blockIdx.y) >= arguments.counts->merges) return;
  const Merge merge = arguments.merges[blockIdx.y];
  const int head = static_cast<int>(blockIdx.x);
  const int width = arguments.width;
  for (int index = static_cast<int>(threadIdx.x); index < merge.tokens * width; index += kBlockThreads) {
    const int token = index / width;
    const auto piece = [&](int number) {
      return partial_of(arguments, merge.first_partial + number * merge.tokens + token, head);
    };
    float peak = kNoScore;
    for (int number = 0; number < merge.pieces; ++number) peak = fmaxf(peak, piece(number)[width]);
    float sum = 0;
    float weight = sink_weight(arguments, head, peak);
    for (int number = 0; number < merge.pieces; ++number) {
      const float shrink = __expf(piece(number)[width] - peak);
      sum += shrink * piece(number)[index % width];
      weight += shrink * piece(number)[width + 1];
    }
    output_of(arguments, merge.first_token + token, head)[index % width] = sum / weight;
  }
}

}  // extern "C"

}  // namespace plateau::cuda
