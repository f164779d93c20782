// Seeded random numbers (SplitMix64) that are the same on every platform.
#pragma once

#include <cstdint>

namespace plateau {

class Random {
 public:
  Random() = default;
  Random(uint64_t seed, uint64_t stream) : state_(mix(mix(seed) + stream)) {}

  // Strictly between 0 and 1.
  double uniform() {
    state_ += 0x9E3779B97F4A7C15;
    return (static_cast<double>(mix(state_) >> 12) + 0.5) * 0x1p-52;
  }

 private:
  static uint64_t mix(uint64_t bits) {
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    return bits ^ (bits >> 31);
  }

  uint64_t state_ = 0;
};

}  // namespace plateau
