// The products of weights that are not quantized, against plain loops in double precision.
#include <bit>
#include <cstring>

#include "cpu/products.h"
#include "test/x86/kernel_sets.h"

namespace plateau {
namespace {

constexpr float kUntouched = 12345;

// Random weights in GGUF's layout. They have eight bits of precision, which all three types hold exactly.
struct Weights {
  Weights(Dice& dice, FloatType type, int rows, int columns) : matrix{type, rows, columns, nullptr} {
    for (int at = 0; at < rows * columns; ++at) {
      const float value = values.emplace_back(static_cast<float>(dice.between(-255, 255)) / 64);
      if (type == FloatType::kF32) add(value);
      if (type == FloatType::kF16) add(to_half(value));
      if (type == FloatType::kBf16) add(static_cast<uint16_t>(std::bit_cast<uint32_t>(value) >> 16));
    }
    matrix.data = bytes.data();
  }

  template <typename Element>
  void add(Element element) {
    bytes.resize(bytes.size() + sizeof(element));
    std::memcpy(&bytes[bytes.size() - sizeof(element)], &element, sizeof(element));
  }

  double dot(int row, const float* inputs) const {
    double sum = 0;
    for (int column = 0; column < matrix.columns; ++column)
      sum += double{values[row * matrix.columns + column]} * inputs[column];
    return sum;
  }

  FloatMatrix matrix;
  std::vector<std::byte> bytes;
  std::vector<float> values;
};

class FloatProducts : public KernelTest {
 protected:
  // Each row of the result has one more value, which must stay as it is.
  template <typename Product>
  static std::vector<float> run(Product product, const float* inputs, int tokens, int threads) {
    const size_t stride = product.weights.rows + 1;
    std::vector<float> outputs(tokens * stride, kUntouched);
    product.inputs = {inputs, static_cast<size_t>(product.weights.columns)};
    product.outputs = {outputs.data(), stride};
    product.tokens = tokens;
    Workspace workspace(kernels(), threads);
    run_together(workspace, threads, product);
    return outputs;
  }

  template <typename Product>
  static void expect_product(Dice& dice, const Product& product, const Weights& weights, int tokens,
                             const std::vector<float>& biases) {
    const ptrdiff_t rows = weights.matrix.rows;
    const ptrdiff_t columns = weights.matrix.columns;
    const std::vector<float> inputs = random_floats(dice, tokens * columns);
    const std::vector<float> together = run(product, inputs.data(), tokens, dice.between(1, 3));
    for (int token = 0; token < tokens; ++token) {
      const float* outputs = &together[token * (rows + 1)];
      for (int row = 0; row < rows; ++row) {
        ASSERT_NEAR(outputs[row], weights.dot(row, &inputs[token * columns]) + biases[row],
                    1e-6 * static_cast<double>(columns));
      }
      ASSERT_EQ(outputs[rows], kUntouched);
    }
    const int token = dice.between(0, tokens - 1);
    const float* outputs = &together[token * (rows + 1)];
    EXPECT_EQ(run(product, &inputs[token * columns], 1, 1), std::vector(outputs, outputs + rows + 1));
  }
};
FOR_EACH_KERNEL_SET(FloatProducts);

TEST_P(FloatProducts, RowsMatchTheReferenceAndGiveATokenTheSameBitsAlone) {
  for (uint64_t seed = 0; seed < 90 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Dice dice(seed);
    const int rows = dice.between(1, 40);
    const Weights weights(dice, static_cast<FloatType>(seed % 3), rows, dice.between(1, 70));
    expect_product(dice, FloatProduct{weights.matrix, {}, {}, 0}, weights, dice.between(1, 30),
                   std::vector<float>(rows));
  }
}

TEST_P(FloatProducts, PanelsMatchTheReferenceAndGiveATokenTheSameBitsAlone) {
  for (uint64_t seed = 0; seed < 36 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Dice dice(seed);
    // Either columns for up to three slices, or tokens for up to three groups.
    const bool is_wide = seed / 3 % 3 > 0;
    const int rows = dice.between(1, 2) * kFloatPanelRows;
    const int columns = dice.between(1, is_wide ? 26 : 2) * kBlockColumns;
    const Weights weights(dice, static_cast<FloatType>(seed % 3), rows, columns);
    weights.matrix.pack();
    const bool has_biases = seed % 2 == 0;
    const std::vector<float> biases = has_biases ? random_floats(dice, rows) : std::vector<float>(rows);
    const FloatPanelProduct product{weights.matrix, {}, {}, 0, has_biases ? biases.data() : nullptr};
    expect_product(dice, product, weights, dice.between(1, is_wide ? 14 : 300), biases);
  }
}

}  // namespace
}  // namespace plateau
