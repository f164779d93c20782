// Attention on the CPU that reads only the cells which a token can see. In one pool for all jobs most cells
// are other jobs', and llama.cpp's own kernel pays for each of them in every head of every layer.
#pragma once

#include <cstddef>
#include <cstdint>

namespace plateau {

using Half = uint16_t;

// One token's query heads that share a head of the KV pool.
struct HeadGroup {
  static constexpr int kMostHeads = 3;
  static constexpr int kWidthMultiple = 32;
  static constexpr int kCellMultiple = 32;

  int heads;
  int key_width;
  int value_width;
  float scale;
  // Strides count elements: from head to head for queries, and from cell to cell for keys and values.
  const float* queries;
  size_t query_stride;
  const Half* keys;
  size_t key_stride;
  const Half* values;
  size_t value_stride;
  // For each cell: zero if the token sees it, or else minus infinity.
  const Half* mask;
  int cells;
  // `heads` rows of `value_width`.
  float* output;
};

using Attend = void (*)(const HeadGroup& group);

// Null if this CPU cannot run it.
Attend supported_attention();

}  // namespace plateau
