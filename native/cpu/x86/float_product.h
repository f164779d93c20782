// Dot products of floats, for attention's scores and for the few weights that are not in panels.
#pragma once

#include "cpu/kernels.h"
#include "cpu/x86/instructions.h"

namespace plateau {
namespace {

// Twelve sums, three inputs and one row fill AVX2's sixteen registers. AVX-512 has twice as many.
inline constexpr int kDotInputs = kLanes == 16 ? 6 : 3;
inline constexpr int kDotRows = 4;

// `count` values, and then zeros.
template <typename Element>
Floats widen_first(const Element* values, int count) {
  Element padded[kLanes] = {};
  std::memcpy(padded, values, count * sizeof(Element));
  return widen(padded);
}

// Each input's dot product with each of four rows.
template <int kInputs, typename Element>
[[gnu::always_inline]] inline void dot_tile(const float* const* inputs, const Element* const* rows, int width,
                                            __m128 (&results)[kInputs]) {
  Floats sums[kInputs][kDotRows] = {};
  const auto add = [&](auto read) {
    UNROLLED(int row = 0; row < kDotRows; ++row) {
      const Floats part = read(rows[row]);
      UNROLLED(int input = 0; input < kInputs; ++input) {
        sums[input][row] = multiply_add(part, read(inputs[input]), sums[input][row]);
      }
    }
  };
  int column = 0;
  for (; column + kLanes <= width; column += kLanes)
    add([&](const auto* values) { return widen(values + column); });
  if (column < width) add([&](const auto* values) { return widen_first(values + column, width - column); });
  UNROLLED(int input = 0; input < kInputs; ++input) results[input] = totals(sums[input]);
}

template <typename Element, int kTokens>
void multiply_floats_from(const FloatTask& task, int token) {
  const auto* weights = reinterpret_cast<const Element*>(task.weights);
  for (; token + kTokens <= task.tokens; token += kTokens) {
    const float* inputs[kTokens];
    for (int index = 0; index < kTokens; ++index)
      inputs[index] = task.inputs + (token + index) * task.input_stride;
    for (int first = 0; first < task.rows; first += kDotRows) {
      const Element* rows[kDotRows];
      for (int row = 0; row < kDotRows; ++row)
        rows[row] = weights + ptrdiff_t{least(first + row, task.rows - 1)} * task.columns;
      __m128 results[kTokens];
      dot_tile(inputs, rows, task.columns, results);
      for (int index = 0; index < kTokens; ++index) {
        float* outputs = task.outputs + (token + index) * task.output_stride + first;
        if (first + kDotRows <= task.rows)
          store(outputs, results[index]);
        else
          std::memcpy(outputs, &results[index], (task.rows - first) * sizeof(float));
      }
    }
  }
  if constexpr (kTokens > 1) multiply_floats_from<Element, kTokens / 2>(task, token);
}

inline void multiply_floats(const FloatTask& task) {
  if (task.type == WeightType::kF32) multiply_floats_from<float, kDotInputs>(task, 0);
  if (task.type == WeightType::kF16) multiply_floats_from<Half, kDotInputs>(task, 0);
  if (task.type == WeightType::kBf16) multiply_floats_from<Bfloat, kDotInputs>(task, 0);
}

}  // namespace
}  // namespace plateau
