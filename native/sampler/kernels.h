// The sampler's inner loops. kernels.cpp is compiled once for each instruction set.
#pragma once

#include <cstddef>

namespace plateau {

// The weight of a logit is exp((logit - peak) * scale), or 0 if the logit is below `floor` or not a number.
struct Weighing {
  float peak;
  float scale;
  float floor;
};

struct Kernels {
  const char* name;
  // NaN if any value is.
  float (*max)(const float* values, size_t count);
  // Writes the weights, and gives their sum.
  float (*weigh)(const float* logits, size_t count, Weighing weighing, float* weights);
  float (*sum_above)(const float* weights, size_t count, float pivot);
};

// The sets that this CPU can run, fastest first, then null.
const Kernels* const* supported_kernels();

}  // namespace plateau
