// CMakeLists.txt builds this with KERNEL_SET and KERNEL_LANES, for each instruction set.
#include "sampler/kernels.h"

#include "simd/vector.h"

namespace plateau {
namespace {

// Calls `visit(lanes, offset, count)` over all the values. The last vector is filled up with `padding`.
template <typename Visit>
void sweep(const float* values, size_t count, float padding, Visit visit) {
  size_t at = 0;
  for (; at + kLanes <= count; at += kLanes) {
    Floats lanes;
    std::memcpy(&lanes, values + at, sizeof lanes);
    visit(lanes, at, kLanes);
  }
  if (at == count) return;
  Floats lanes = splat(padding);
  std::memcpy(&lanes, values + at, (count - at) * sizeof(float));
  visit(lanes, at, count - at);
}

float total(Floats lanes) {
  float sum = 0;
  for (int lane = 0; lane < kLanes; ++lane) sum += lanes[lane];
  return sum;
}

float max(const float* values, size_t count) {
  Floats best = splat(-kInfinity);
  // All ones in each lane that has met a NaN, which alone is not at least minus infinity.
  Ints unordered{};
  sweep(values, count, -kInfinity, [&](Floats lanes, size_t, size_t) {
    best = lanes > best ? lanes : best;
    unordered |= ~(lanes >= -kInfinity);
  });
  float peak = -kInfinity;
  int any_unordered = 0;
  for (int lane = 0; lane < kLanes; ++lane) {
    peak = best[lane] > peak ? best[lane] : peak;
    any_unordered |= unordered[lane];
  }
  return any_unordered != 0 ? __builtin_nanf("") : peak;
}

float weigh(const float* logits, size_t count, Weighing weighing, float* weights) {
  Floats sum{};
  sweep(logits, count, -kInfinity, [&](Floats lanes, size_t at, size_t used) {
    const Floats exponent = (lanes - weighing.peak) * weighing.scale;
    const Floats kept = lanes >= weighing.floor ? exponent : splat(-kInfinity);
    const Floats weight = kept <= 0 ? exponential(kept) : Floats{};
    std::memcpy(weights + at, &weight, used * sizeof(float));
    sum += weight;
  });
  return total(sum);
}

float sum_above(const float* weights, size_t count, float pivot) {
  Floats sum{};
  sweep(weights, count, 0, [&](Floats lanes, size_t, size_t) { sum += lanes > pivot ? lanes : Floats{}; });
  return total(sum);
}

}  // namespace

extern const Kernels KERNEL_SET{KERNEL_NAME, max, weigh, sum_above};

}  // namespace plateau
