// Built with KERNEL_SET and KERNEL_LANES for each instruction set. It uses no inline function from a header,
// since the linker could keep this file's copy for callers on a CPU that cannot run it.
#include "sampler/kernels.h"

#include <cstdint>
#include <cstring>

namespace plateau {
namespace {

constexpr size_t kLanes = KERNEL_LANES;
constexpr float kInfinity = __builtin_inff();

using Floats = float __attribute__((vector_size(kLanes * sizeof(float))));
using Ints = int32_t __attribute__((vector_size(kLanes * sizeof(float))));

Floats splat(float value) { return value - Floats{}; }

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
  for (size_t lane = 0; lane < kLanes; ++lane) sum += lanes[lane];
  return sum;
}

// For x in [-87, 0]: e^x = 2^n * e^r, with r small enough for a short series. The error is under 3e-7.
Floats exponential(Floats x) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves a whole number in the low bits.
  const Floats shifted = x * 1.44269504F + kRounder;
  const Floats n = shifted - kRounder;
  const Floats r = x - n * 0.693359375F + n * 2.12194440e-4F;  // ln 2, in two parts.
  Floats series = splat(1.0F / 720);
  series = series * r + 1.0F / 120;
  series = series * r + 1.0F / 24;
  series = series * r + 1.0F / 6;
  series = series * r + 0.5F;
  series = series * r + 1.0F;
  series = series * r + 1.0F;
  return series * reinterpret_cast<Floats>(((reinterpret_cast<Ints>(shifted) + 127) & 0xFF) << 23);
}

float max(const float* values, size_t count) {
  Floats best = splat(-kInfinity);
  sweep(values, count, -kInfinity, [&](Floats lanes, size_t, size_t) { best = lanes > best ? lanes : best; });
  float peak = -kInfinity;
  for (size_t lane = 0; lane < kLanes; ++lane) peak = best[lane] > peak ? best[lane] : peak;
  return peak;
}

float weigh(const float* logits, size_t count, Weighing weighing, float* weights) {
  Floats sum{};
  sweep(logits, count, -kInfinity, [&](Floats lanes, size_t at, size_t used) {
    const Floats exponent = (lanes - weighing.peak) * weighing.scale;
    const Floats kept = lanes >= weighing.floor ? exponent : splat(-kInfinity);
    const Floats weight = kept >= -87.0F ? exponential(exponent) : Floats{};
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

#define QUOTE(name) #name
#define NAME_OF(set) QUOTE(set)

extern const Kernels KERNEL_SET{NAME_OF(KERNEL_SET), max, weigh, sum_above};

}  // namespace plateau
