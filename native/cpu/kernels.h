// The inner loops of a step on the CPU. cpu/x86/ is compiled once for each instruction set.
//
// All of them are batch-invariant: a token's result comes from the same operations in the same order,
// whatever other tokens are in the call. Strides count elements.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "cpu/float_matrix.h"
#include "cpu/panels.h"
#include "kv/step_layout.h"

namespace plateau {

// Rows of floats that need not touch each other. Always inlined, because the kernels use it (see
// simd/vector.h).
template <typename Float>
struct Rows {
  Float* data;
  size_t stride;

  [[gnu::always_inline]] Float* operator[](size_t row) const { return data + row * stride; }
  // The rows from this one on, without their first columns.
  [[gnu::always_inline]] Rows from(size_t row, size_t column) const {
    return {(*this)[row] + column, stride};
  }
};

// 32 inputs of one token, as 8-bit codes. x86/quantize.h describes the two ways of scaling them.
// A correction takes the offset of Q8_0's codes out of a sum.
struct alignas(64) InputBlock {
  int8_t codes[kBlockColumns];
  // Without VNNI. A group is one half of every other quad.
  int16_t group_corrections[2][2];
  int16_t group_multipliers[2][2];
  // With VNNI.
  int32_t correction;
  // The block's own with VNNI, and otherwise the whole token's.
  float scale;
  // Of the inputs, for 4-bit weights' minimums. Without VNNI, it has yet to be scaled.
  float sum;
};

// Which row of a product's input gives which row of its output.
struct Route {
  int input;
  int output;
};

// Adjacent panels, times some tokens.
struct PanelTask {
  PanelType type;
  const std::byte* panels;
  int rows;
  int blocks;
  // If not null, one for each row, and the rows fill their panels.
  const float* biases;
  const InputBlock* inputs;
  size_t input_stride;
  const Route* routes;
  int tokens;
  float* outputs;
  size_t output_stride;
};

// Rows of weights that are not quantized, times some tokens.
struct FloatTask {
  FloatType type;
  const std::byte* weights;
  int rows;
  int columns;
  const float* inputs;
  size_t input_stride;
  int tokens;
  float* outputs;
  size_t output_stride;
};

// One panel of such weights, times some tokens.
struct FloatPanelTask {
  FloatType type;
  const std::byte* panel;
  int columns;
  // If not null, one for each row.
  const float* biases;
  const float* inputs;
  size_t input_stride;
  int tokens;
  float* outputs;
  size_t output_stride;
};

// One head's keys or values, for every cell of the pool.
struct HeadCache {
  const Half* data;
  int width;
  size_t cell_stride;
};

// A run of tokens, with the query heads that share one head of the pool.
struct AttentionTask {
  static constexpr int kWidthMultiple = 16;

  TokenRun run;
  int heads;
  HeadCache keys;
  HeadCache values;
  Window window;
  float scale;
  // If not 0, scores are squeezed into this bound by tanh.
  float soft_cap;
  // If not null, a score for each head that takes part in its softmax and has no value.
  const float* sinks;
  // Those of the run's first token.
  const float* queries;
  size_t query_token_stride;
  size_t query_head_stride;
  float* outputs;
  size_t output_token_stride;
};

// The next three each take a part of one sequence's state through one run of tokens. cpu/recurrences.h
// describes their fields.

// Some adjacent channels.
struct ConvolutionTask {
  static constexpr int kMostChannels = 256;

  float* state;
  int channels;
  int taps;
  const float* weights;
  const float* biases;
  bool silu;
  int tokens;
  Rows<const float> inputs;
  Rows<float> outputs;
};

// One head.
struct DeltaNetTask {
  float* state;
  int width;
  bool normalizes;
  float norm_epsilon;
  int tokens;
  Rows<const float> queries;
  Rows<const float> keys;
  Rows<const float> values;
  Rows<const float> log_decays;
  Rows<const float> betas;
  Rows<float> outputs;
};

// One head.
struct ScanTask {
  float* state;
  int head_width;
  int state_width;
  float a;
  float d;
  int tokens;
  Rows<const float> x;
  Rows<const float> dt;
  Rows<const float> b;
  Rows<const float> c;
  Rows<float> outputs;
};

struct CpuKernels {
  const char* name;
  // All of one token's inputs.
  void (*quantize)(const float* inputs, int blocks, InputBlock* quantized);
  void (*multiply_panels)(const PanelTask& task);
  // A task of that many tokens is fastest with a multiple of this many panels.
  int (*tile_panels)(int tokens);
  void (*multiply_floats)(const FloatTask& task);
  void (*multiply_float_panel)(const FloatPanelTask& task);
  void (*attend)(const AttentionTask& task);
  void (*convolve)(const ConvolutionTask& task);
  void (*advance_delta_net)(const DeltaNetTask& task);
  void (*scan)(const ScanTask& task);
  // Divides by the root of the mean square, and multiplies by the weights. It may work in place.
  void (*rms_norm)(const float* inputs, const float* weights, int width, float epsilon, float* outputs);
  // The same after subtracting the mean, and then adds the biases. `width` is a multiple of 16.
  void (*layer_norm)(const float* inputs, const float* weights, const float* biases, int width, float epsilon,
                     float* outputs);
  // outputs[i] = inputs[i] * cosines[i] + inputs[i's partner] * sines[i]. It may work in place.
  // Partners are neighbours, or else half the width apart.
  void (*rotate)(const float* inputs, const float* cosines, const float* sines, int width, bool neighbours,
                 float* outputs);
  // `width` is a multiple of 8.
  void (*to_halves)(const float* inputs, int width, Half* outputs);
  // With the usual approximation by tanh. It may work in place.
  void (*gelu)(const float* inputs, int width, float* outputs);
};

// The sets that this CPU can run, fastest first. There is none without AVX2, and so none on Arm.
std::span<const CpuKernels* const> supported_cpu_kernels();

}  // namespace plateau
