// A product of a quantized matrix, as large as an 8B model's, on seeded random numbers, and its right answer.
// A few rows and tokens repeat, so that the host has little to quantize and to multiply.
#pragma once

#include <ggml.h>

#include <cstddef>
#include <span>
#include <vector>

namespace plateau {

class ProductCase {
 public:
  // The matrix is square.
  static constexpr int kSize = 4096;
  // Rounding both factors to BF16 gives under half of this.
  static constexpr double kTolerance = 0.02;

  ProductCase(ggml_type type, int tokens);

  // The largest difference from the right answer, over the answer's root mean square. Infinite if an output
  // is not a number.
  double error_of(std::span<const float> outputs) const;

  std::vector<std::byte> weights;
  std::vector<float> inputs;

 private:
  // For each distinct token, and each distinct row.
  std::vector<double> answers_;
};

}  // namespace plateau
