// The layers of a hybrid model that keep a fixed state for each sequence. Every thread of the step calls
// `run`.
//
// Each goes through the workspace's runs, and updates row `run.sequence` of its `states` in place. The runs
// of one sequence must be adjacent and in order. A state has llama.cpp's layout, and advances one token at a
// time even in a prompt, so no result depends on where a prompt is cut. Outputs must not overlap inputs.
#pragma once

#include <optional>

#include "cpu/workspace.h"

namespace plateau {

// Mixes each channel with its own values in the last few tokens, as in Mamba, Qwen3.5 and LFM2.
struct CausalConvolution {
  static constexpr int kWidthMultiple = 16;
  static constexpr int kFewestTaps = 2;
  static constexpr int kMostTaps = 4;

  // For each channel, its last `taps - 1` inputs, oldest first.
  Rows<float> states;
  // The width of a row of inputs or outputs.
  int channels;
  int taps;
  // For each channel, its `taps` weights. The last is for the token's own input.
  const float* weights;
  // May be null.
  const float* biases;
  // Whether outputs go through SiLU.
  bool silu;
  Rows<const float> inputs;
  Rows<float> outputs;

  void run(Workspace& workspace, Thread thread) const;
};

// Qwen3.5's linear attention. A head's state S is a square matrix, with a row for each element of a value:
//   S *= e^log_decay;  S += beta * (value - S key) key';  output = S query / sqrt(width)
struct GatedDeltaNet {
  static constexpr int kWidthMultiple = 16;

  Rows<float> states;
  int heads;
  // Head h has the query and the key of head h % key_heads.
  int key_heads;
  // Of one head's query, key, value and output.
  int width;
  // If set, queries and keys are first divided by sqrt(their sum of squares + this).
  std::optional<float> norm_epsilon;
  // In all of these, a row has a token's heads side by side.
  Rows<const float> queries;
  Rows<const float> keys;
  Rows<const float> values;
  Rows<const float> log_decays;
  Rows<const float> betas;
  Rows<float> outputs;

  void run(Workspace& workspace, Thread thread) const;
};

// Mamba-2's scan. A head's state S has a row of `state_width` for each element of its input x:
//   step = softplus(dt);  S = S * e^(step * A) + step * x B';  output = S C + D * x
struct SsmScan {
  static constexpr int kStateWidthMultiple = 16;
  static constexpr int kHeadWidthMultiple = 4;

  Rows<float> states;
  int heads;
  // Each `heads / groups` adjacent heads share a B and a C.
  int groups;
  // Of one head's input and output.
  int head_width;
  // Of one group's B and C.
  int state_width;
  // One for each head. `d` may be null.
  const float* a;
  const float* d;
  // In all of these, a row has a token's heads or groups side by side.
  Rows<const float> x;
  Rows<const float> dt;
  Rows<const float> b;
  Rows<const float> c;
  Rows<float> outputs;

  void run(Workspace& workspace, Thread thread) const;
};

}  // namespace plateau
