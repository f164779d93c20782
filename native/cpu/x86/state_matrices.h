// The gated delta net and Mamba-2's scan. In both, a head's state is a matrix whose rows never meet: each
// decays, gains a multiple of the token's key, and gives one output.
#pragma once

#include "cpu/kernels.h"
#include "cpu/x86/prefetcher.h"

namespace plateau {
namespace {

// Rows whose dot products are added up together.
inline constexpr int kGroupRows = 4;
// Rows that stay in the L1 cache while a run's tokens pass over them. A whole head would not fit.
inline constexpr int kBlockRows = 16;

// Adjacent rows of a state. A block goes through all the tokens of a run before the next does, so the state
// comes from memory only once.
class StateBlock {
 public:
  // The next block is fetched during that many `passes` over this one.
  StateBlock(Rows<float> state, int first_row, int height, int passes)
      : state_(state),
        first_row_(first_row),
        rows_(least(kBlockRows, height - first_row)),
        prefetcher_(state[first_row], rows_ * state.stride * sizeof(float), passes * rows_ / kGroupRows) {}

  // Calls `visit(index, row, rows)` for each group: its index in the block, its first row's in the state, and
  // its rows.
  template <typename Visit>
  [[gnu::always_inline]] void for_each_group(Visit visit) {
    for (int group = 0; group < rows_ / kGroupRows; ++group) {
      prefetcher_.step();
      const int row = first_row_ + group * kGroupRows;
      visit(group, row, state_.from(row, 0));
    }
  }

 private:
  Rows<float> state_;
  int first_row_;
  int rows_;
  Prefetcher prefetcher_;
};

// Each row becomes row * decay + key * its amount. `visit(row, column, values)` sees the new values.
template <typename Visit>
[[gnu::always_inline]] inline void update_group(Rows<float> rows, float decay, const float* key,
                                                __m128 amounts, Visit visit) {
  for (size_t at = 0; at < rows.stride; at += kLanes) {
    const Floats keys = widen(key + at);
    UNROLLED(int row = 0; row < kGroupRows; ++row) {
      const Floats values = multiply_add(keys, splat(amounts[row]), widen(rows[row] + at) * decay);
      store(rows[row] + at, values);
      visit(row, at, values);
    }
  }
}

// What all the rows of a delta net need to know of one token.
struct DeltaToken {
  float decay;
  // Queries and keys are never scaled themselves. Their dot products are.
  float key_scale;
  float query_scale;
  float query_dot_key;
};

inline DeltaToken describe_token(const DeltaNetTask& task, int token) {
  Floats products[4] = {};
  for (int at = 0; at < task.width; at += kLanes) {
    const Floats key = widen(task.keys[token] + at);
    const Floats query = widen(task.queries[token] + at);
    products[0] = multiply_add(key, key, products[0]);
    products[1] = multiply_add(query, query, products[1]);
    products[2] = multiply_add(query, key, products[2]);
  }
  const __m128 dots = totals(products);
  const auto scale = [&](float squares) {
    return task.normalizes ? 1 / __builtin_sqrtf(squares + task.norm_epsilon) : 1;
  };
  return {.decay = __builtin_expf(*task.log_decays[token]),
          .key_scale = scale(dots[0]),
          .query_scale = scale(dots[1]) / __builtin_sqrtf(static_cast<float>(task.width)),
          .query_dot_key = dots[2]};
}

// Writes a group's outputs, and gives the multiple of the key that each row must gain. An output is the new
// row times the query, which is (row * decay + key * amount) . query, so one read of the old rows is enough.
[[gnu::always_inline]] inline __m128 read_group(const DeltaNetTask& task, int token,
                                                const DeltaToken& scalars, int first_row, Rows<float> rows) {
  Floats by_key[kGroupRows] = {};
  Floats by_query[kGroupRows] = {};
  for (int at = 0; at < task.width; at += kLanes) {
    UNROLLED(int row = 0; row < kGroupRows; ++row) {
      Floats values = widen(rows[row] + at);
      pin(values);
      by_key[row] = multiply_add(values, widen(task.keys[token] + at), by_key[row]);
      by_query[row] = multiply_add(values, widen(task.queries[token] + at), by_query[row]);
    }
  }
  const auto [decay, key_scale, query_scale, query_dot_key] = scalars;
  const __m128 errors = load<__m128>(task.values[token] + first_row) - totals(by_key) * (decay * key_scale);
  const __m128 amounts = errors * (*task.betas[token] * key_scale);
  store(task.outputs[token] + first_row, (totals(by_query) * decay + amounts * query_dot_key) * query_scale);
  return amounts;
}

inline void advance_delta_net(const DeltaNetTask& shared_task) {
  const DeltaNetTask task = shared_task;  // A copy that no store can alias.
  DeltaToken tokens[TokenRun::kMostTokens];
  for (int token = 0; token < task.tokens; ++token) tokens[token] = describe_token(task, token);

  for (int first_row = 0; first_row < task.width; first_row += kBlockRows) {
    StateBlock block({task.state, static_cast<size_t>(task.width)}, first_row, task.width, 2 * task.tokens);
    for (int token = 0; token < task.tokens; ++token) {
      // In two passes, so that no group's update waits for the sums of its own read.
      __m128 amounts[kBlockRows / kGroupRows];
      block.for_each_group([&](int group, int row, Rows<float> rows) {
        amounts[group] = read_group(task, token, tokens[token], row, rows);
      });
      block.for_each_group([&](int group, int, Rows<float> rows) {
        update_group(rows, tokens[token].decay, task.keys[token], amounts[group], [](int, size_t, Floats) {});
      });
    }
  }
}

// From 20 up, e^x + 1 is e^x in a float.
inline float softplus(float x) { return x > 20 ? x : __builtin_log1pf(__builtin_expf(x)); }

inline void scan(const ScanTask& shared_task) {
  const ScanTask task = shared_task;  // A copy that no store can alias.
  float steps[TokenRun::kMostTokens];
  float decays[TokenRun::kMostTokens];
  for (int token = 0; token < task.tokens; ++token) {
    steps[token] = softplus(*task.dt[token]);
    decays[token] = __builtin_expf(steps[token] * task.a);
  }
  for (int first_row = 0; first_row < task.head_width; first_row += kBlockRows) {
    StateBlock block({task.state, static_cast<size_t>(task.state_width)}, first_row, task.head_width,
                     task.tokens);
    for (int token = 0; token < task.tokens; ++token) {
      block.for_each_group([&](int, int row, Rows<float> rows) {
        const auto x = load<__m128>(task.x[token] + row);
        Floats sums[kGroupRows] = {};
        update_group(rows, decays[token], task.b[token], x * steps[token],
                     [&](int own, size_t at, Floats values) {
                       sums[own] = multiply_add(values, widen(task.c[token] + at), sums[own]);
                     });
        store(task.outputs[token] + row, totals(sums) + x * task.d);
      });
    }
  }
}

}  // namespace
}  // namespace plateau
