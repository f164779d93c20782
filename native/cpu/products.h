// A step's products of weights and activations. Every thread of the step calls `run`.
#pragma once

#include <cstdint>

#include "cpu/workspace.h"

namespace plateau {

// Rows come in groups. In a mixture of experts a group is a token: it has an output for each expert that it
// goes through, and either one input for all of them or one for each. Otherwise each input has one output.
struct PanelProduct {
  // Of the first expert. The others follow it.
  PanelMatrix weights;
  int experts;
  int groups;
  int inputs_per_group;
  int outputs_per_group;
  Rows<const float> inputs;
  size_t input_group_stride;
  // Each group's experts. Null if there is only one.
  Rows<const int32_t> chosen;
  Rows<float> outputs;
  // The product before this one had the same routes and inputs, and left them in the workspace.
  bool inputs_are_prepared = false;
  // If not null, they are added to each row of outputs. The weights must fill their panels.
  const float* biases = nullptr;

  // Whether weights of these two types take their inputs in the same form.
  static bool share_inputs(WeightType a, WeightType b) { return a == b || (!is_float(a) && !is_float(b)); }
  static ScratchSize scratch_for(const PanelMatrix& weights, int outputs, int experts);
  ScratchSize scratch() const { return scratch_for(weights, groups * outputs_per_group, experts); }
  void run(Workspace& workspace, Thread thread) const;
};

// Floats in GGUF's own layout.
struct FloatMatrix {
  WeightType type;
  int rows;
  int columns;
  const std::byte* data;

  size_t row_bytes() const { return columns * (type == WeightType::kF32 ? sizeof(float) : sizeof(Half)); }
};

// Adapters, and other floats that are not in panels. ggml changes its kernel for these with the number of
// tokens, and with it the rounding.
struct FloatProduct {
  FloatMatrix weights;
  Rows<const float> inputs;
  Rows<float> outputs;
  int tokens;

  void run(Workspace& workspace, Thread thread) const;
};

// Reads embeddings from panels, so that a model whose head is tied to them holds them once.
struct EmbeddingLookup {
  PanelMatrix table;
  const int32_t* ids;
  Rows<float> outputs;
  int tokens;

  void run(Workspace& workspace, Thread thread) const;
};

}  // namespace plateau
