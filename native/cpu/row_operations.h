// Normalization, GELU and rotary position embedding. Every thread of the step calls `run`.
#pragma once

#include <cstdint>

#include "cpu/workspace.h"

namespace plateau {

struct RmsNorm {
  Rows<const float> inputs;
  const float* weights;
  Rows<float> outputs;
  int rows;
  int width;
  float epsilon;

  void run(Workspace& workspace, Thread thread) const;
};

// Three of ggml's nodes, in one pass.
struct LayerNorm {
  static constexpr int kWidthMultiple = 16;

  Rows<const float> inputs;
  const float* weights;
  const float* biases;
  Rows<float> outputs;
  int rows;
  int width;
  float epsilon;

  void run(Workspace& workspace, Thread thread) const;
};

// ggml's looks each value up in a table, which takes a sixth of a small encoder's step.
struct Gelu {
  Rows<const float> inputs;
  Rows<float> outputs;
  int rows;
  int width;

  void run(Workspace& workspace, Thread thread) const;
};

// The angle of pair i is position * position_scale * base^(-2i / width) / divisors[i].
struct RopeAngles {
  static constexpr int kWidthMultiple = 16;

  const int32_t* positions;
  int tokens;
  int width;
  // Whether a pair is two neighbours, or two values half the width apart.
  bool neighbours;
  float base;
  float position_scale;
  float magnitude;
  // May be null.
  const float* divisors;

  bool operator==(const RopeAngles&) const = default;
};

struct Rope {
  RopeAngles angles;
  // The rotation before this one had the same angles, and left their sines and cosines.
  bool angles_are_ready;
  int heads;
  // A row has all of a token's heads.
  Rows<const float> inputs;
  size_t input_head_stride;
  Rows<float> outputs;

  ScratchSize scratch() const { return {.angles = size_t{2} * angles.tokens * angles.width}; }
  void run(Workspace& workspace, Thread thread) const;
};

}  // namespace plateau
