// Paged attention, with the running softmax of FlashAttention. It walks a sequence's page table in order of
// position, so it needs no mask.
//
// Blocks start at fixed positions, and a position that a query cannot see adds an exact zero. So a query gets
// the same bits in a prompt's tile as it does alone.
#pragma once

#include "cpu/kernels.h"
#include "cpu/x86/encoder_attention.h"
#include "cpu/x86/float_product.h"

namespace plateau {
namespace {

// A block's keys and values stay in the L1 cache while all the queries of a pass use them.
inline constexpr int kBlockPositions = AttentionTask::kBlockPositions;
inline constexpr int kPassQueries = AttentionTask::kPassQueries;

// One head of one token, and its softmax so far.
struct Query {
  Floats weight_sums;
  float peak;
  const float* vector;
  float* output;
  // The positions that it sees.
  int begin;
  int end;
};

// Adjacent positions of the sequence.
struct KvBlock {
  int first_position;
  const Half* keys[kBlockPositions];
  const Half* values[kBlockPositions];

  // Past the end the last position repeats, so that every tile is whole.
  void look_up(const AttentionTask& task, int position, int end) {
    first_position = position;
    for (int index = 0; index < kBlockPositions; ++index) {
      const Cell cell = task.run.cells[least(position + index, end - 1)];
      keys[index] = task.keys.data + cell * task.keys.cell_stride;
      values[index] = task.values.data + cell * task.values.cell_stride;
    }
  }
};

inline void prefetch_row(const Half* row, int width) {
  for (int column = 0; column < width; column += 64 / sizeof(Half)) __builtin_prefetch(row + column);
}

inline Floats hyperbolic_tangent(Floats x) {
  const Floats decay = exponential(2.0F * (x < 0 ? x : -x));
  const Floats magnitude = (1.0F - decay) / (1.0F + decay);
  return x < 0 ? -magnitude : magnitude;
}

inline Ints lane_numbers() {
  Ints numbers{};
  for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

// Turns a query's dot products in [begin, end) into weights. Returns the factor by which earlier ones shrink.
inline float weigh_block(const AttentionTask& task, int first_position, int begin, int end, Query& query,
                         float* weights) {
  const int first = begin / kLanes * kLanes;
  Floats peaks = splat(query.peak);
  for (int at = first; at < end; at += kLanes) {
    Floats scores = widen(weights + at) * task.scale;
    if (task.soft_cap != 0) scores = hyperbolic_tangent(scores / task.soft_cap) * task.soft_cap;
    const Ints positions = lane_numbers() + (first_position + at);
    const Ints visible = (positions >= query.begin) & (positions < query.end);
    scores = visible ? scores : splat(-kInfinity);
    peaks = scores > peaks ? scores : peaks;
    store(weights + at, scores);
  }
  const float new_peak = peak(peaks);
  const float shrink = new_peak == query.peak ? 1 : exponential(splat(query.peak - new_peak))[0];
  query.peak = new_peak;
  Floats sums = query.weight_sums * shrink;
  for (int at = first; at < end; at += kLanes) {
    const Floats weight = exponential(widen(weights + at) - new_peak);
    store(weights + at, weight);
    sums += weight;
  }
  query.weight_sums = sums;
  return shrink;
}

// A few queries against one block.
template <int kQueries>
class QueryTile {
 public:
  QueryTile(const AttentionTask& task, const KvBlock& block, Query* queries)
      : task_(task),
        block_(block),
        queries_(queries),
        begin_(greatest(queries[0].begin - block.first_position, 0)),
        end_(least(queries[kQueries - 1].end - block.first_position, kBlockPositions)) {}

  // The first tile to meet a block also prefetches: its values while it scores, and then the `next` keys.
  void run(const KvBlock* next) {
    if (begin_ >= end_) return;
    score(next != nullptr);
    for (int query = 0; query < kQueries; ++query)
      shrinks_[query] =
          weigh_block(task_, block_.first_position, begin_, end_, queries_[query], weights_[query]);
    int column = 0;
    for (; column + 4 * kLanes <= task_.values.width; column += 4 * kLanes)
      add_values<4>(column, column == 0 ? next : nullptr);
    for (; column + 2 * kLanes <= task_.values.width; column += 2 * kLanes)
      add_values<2>(column, column == 0 ? next : nullptr);
    if (column < task_.values.width) add_values<1>(column, column == 0 ? next : nullptr);
  }

 private:
  void score(bool prefetches) {
    const float* vectors[kQueries];
    for (int query = 0; query < kQueries; ++query) vectors[query] = queries_[query].vector;
    // Saying so lets the compiler drop the loop's tail.
    const int width = task_.keys.width / kLanes * kLanes;
    for (int at = begin_ / kLanes * kLanes; at < (end_ + kLanes - 1) / kLanes * kLanes; at += kDotRows) {
      UNROLLED(int index = 0; index < kDotRows && prefetches; ++index)
      prefetch_row(block_.values[at + index], task_.values.width);
      __m128 dots[kQueries];
      dot_tile(vectors, block_.keys + at, width, dots);
      UNROLLED(int query = 0; query < kQueries; ++query) store(&weights_[query][at], dots[query]);
    }
  }

  template <int kColumnVectors>
  void add_values(int column, const KvBlock* next) {
    Floats sums[kQueries][kColumnVectors];
    UNROLLED(int query = 0; query < kQueries; ++query) {
      UNROLLED(int vector = 0; vector < kColumnVectors; ++vector) {
        sums[query][vector] = widen(queries_[query].output + column + vector * kLanes) * shrinks_[query];
      }
    }
    for (int at = begin_; at < end_; ++at) {
      if (next != nullptr) prefetch_row(next->keys[at], task_.keys.width);
      UNROLLED(int vector = 0; vector < kColumnVectors; ++vector) {
        const Floats part = widen(block_.values[at] + column + vector * kLanes);
        UNROLLED(int query = 0; query < kQueries; ++query) {
          sums[query][vector] = multiply_add(part, splat(weights_[query][at]), sums[query][vector]);
        }
      }
    }
    UNROLLED(int query = 0; query < kQueries; ++query) {
      UNROLLED(int vector = 0; vector < kColumnVectors; ++vector) {
        store(queries_[query].output + column + vector * kLanes, sums[query][vector]);
      }
    }
  }

  const AttentionTask& task_;
  const KvBlock& block_;
  Query* queries_;
  // The part of the block that any of the queries sees.
  int begin_;
  int end_;
  float shrinks_[kQueries];
  float weights_[kQueries][kBlockPositions];
};

// Queries are numbered by token, and then by head.
inline Query start_query(const AttentionTask& task, int number) {
  const int token = number / task.heads;
  const int head = number % task.heads;
  const int position = task.run.first_position + token;
  Query query{{},
              kLowest,
              task.queries + token * task.query_token_stride + head * task.query_head_stride,
              task.outputs + token * task.output_token_stride + ptrdiff_t{head} * task.values.width,
              task.window.first_visible(position),
              greatest(position + 1, task.run.prompt_tokens)};
  if (task.sinks != nullptr) {
    query.peak = task.sinks[head];
    query.weight_sums[0] = 1;
  }
  std::memset(query.output, 0, task.values.width * sizeof(float));
  return query;
}

// `count` queries, which are at most `kQueries`.
template <int kQueries = kDotInputs>
void attend_tile(const AttentionTask& task, const KvBlock& block, Query* queries, int count,
                 const KvBlock* next) {
  if constexpr (kQueries > 1) {
    if (count < kQueries) return attend_tile<kQueries - 1>(task, block, queries, count, next);
  }
  QueryTile<kQueries>(task, block, queries).run(next);
}

// Takes the queries through the positions from `begin`, where a block starts, to `end`.
inline void attend_pass(const AttentionTask& task, Query* queries, int count, int begin, int end) {
  KvBlock blocks[2];
  blocks[0].look_up(task, begin, end);
  for (const Half* key : blocks[0].keys) prefetch_row(key, task.keys.width);
  for (int position = begin, turn = 0; position < end; position += kBlockPositions, turn ^= 1) {
    const KvBlock& block = blocks[turn];
    blocks[turn ^ 1].look_up(task, position + kBlockPositions, end);
    for (int first = 0; first < count; first += kDotInputs)
      attend_tile(task, block, queries + first, count - first, first == 0 ? &blocks[turn ^ 1] : nullptr);
  }
}

inline int block_start(int position) { return position / kBlockPositions * kBlockPositions; }

inline void finish_queries(const AttentionTask& task, const Query* queries, int count) {
  for (const Query* query = queries; query < queries + count; ++query) {
    const float factor = 1 / total(query->weight_sums);
    for (int column = 0; column < task.values.width; column += kLanes)
      store(query->output + column, widen(query->output + column) * factor);
  }
}

inline void attend(const AttentionTask& task) {
  if (suits_encoder_kernel(task)) {
    attend_in_encoder(task);
    return;
  }
  const int all = task.run.tokens * task.heads;
  for (int first = 0; first < all; first += kPassQueries) {
    Query queries[kPassQueries];
    const int count = least(kPassQueries, all - first);
    for (int index = 0; index < count; ++index) queries[index] = start_query(task, first + index);
    attend_pass(task, queries, count, block_start(queries[0].begin), queries[count - 1].end);
    finish_queries(task, queries, count);
  }
}

inline void attend_together(const AttentionTask* tasks, int count, int common_cells) {
  const int heads = tasks[0].heads;
  Query queries[kPassQueries];
  for (int index = 0; index < count * heads; ++index)
    queries[index] = start_query(tasks[index / heads], index % heads);
  attend_pass(tasks[0], queries, count * heads, 0, block_start(common_cells));
  for (ptrdiff_t index = 0; index < count; ++index) {
    Query* own = queries + index * heads;
    attend_pass(tasks[index], own, heads, block_start(common_cells), own->end);
  }
  finish_queries(tasks[0], queries, count * heads);
}

}  // namespace
}  // namespace plateau
