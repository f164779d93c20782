// Writing a step's keys and values to the pool, and attending to them. Every thread of the step calls `run`.
#pragma once

#include <cstdint>

#include "cpu/workspace.h"

namespace plateau {

// One layer's keys or values. They lie head by head, so that one head's part of a page is contiguous.
struct LayerCache {
  Half* data;
  int heads;
  int cells;
  // Of one head in one cell.
  int width;

  Half* at(int head, int64_t cell) const { return data + (int64_t{head} * cells + cell) * width; }
};

struct CacheWrite {
  LayerCache cache;
  // A row has all of a token's heads.
  Rows<const float> inputs;
  // Null for an encoder, where a token's cell is its index in the step.
  const int64_t* cells;
  int tokens;

  void run(Workspace& workspace, Thread thread) const;
};

// For the workspace's runs of tokens.
struct PagedAttention {
  LayerCache keys;
  LayerCache values;
  // With latent attention, a value is only the start of its key.
  int value_width;
  int heads;
  Window window;
  float scale;
  float soft_cap;
  const float* sinks;
  Rows<const float> queries;
  size_t query_head_stride;
  Rows<float> outputs;

  AttentionTask task_for(const TokenRun& run, int kv_head) const;
  void run(Workspace& workspace, Thread thread) const;
};

}  // namespace plateau
