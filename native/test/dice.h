// Seeded random values for property tests.
#pragma once

#include <cstdint>

#include "sampler/random.h"

namespace plateau {

class Dice {
 public:
  explicit Dice(uint64_t seed) : random_(seed, 0) {}
  int between(int least, int most) {
    return least + static_cast<int>(random_.uniform() * (most - least + 1));
  }
  float real(float least, float most) {
    return least + static_cast<float>(random_.uniform()) * (most - least);
  }
  bool one_in(int count) { return between(1, count) == 1; }

 private:
  Random random_;
};

}  // namespace plateau
