// Runs CUDA source on the CPU. Each thread of a block is a fiber, and a warp's lanes meet at every
// instruction that they execute together. It is built to expose races: a warp runs as far ahead of the others
// as barriers let it, and an asynchronous copy leaves NaN in its target until it is waited for.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>

#include "cuda/step_plan.h"

namespace plateau::cuda {

struct Index {
  unsigned x = 0;
  unsigned y = 0;
};

inline Index threadIdx;
inline Index blockIdx;

// Calls `kernel` as every thread of every block. It ends the process if threads that must meet do not.
void run_grid(int columns, int rows, const std::function<void()>& kernel);
// The same for one of the kernels in cuda/kernel/attention.cu.
void run_kernel(const Launch& launch, const AttentionArguments& arguments);

using std::max;
using std::min;
inline float fast_exponential(float value) { return std::exp(value); }
void synchronize_block();

// cuda/kernel/instructions.h describes these.
uint32_t pack_halves(float first, float second);
float from_lane_across(float value, int bit);
void start_copy(uint16_t* shared, const uint16_t* global);
void wait_for_copies();
void load_matrices(uint32_t (&pairs)[4], const uint16_t* row);
void load_matrices_transposed(uint32_t (&pairs)[4], const uint16_t* row);
void multiply_add(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1);

}  // namespace plateau::cuda
