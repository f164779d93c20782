// The products of quantized weights against plain loops in double precision.
#include "cpu/products.h"

#include <cmath>
#include <cstring>
#include <string_view>

#include "test/x86/kernel_sets.h"

namespace plateau {
namespace {

constexpr float kUntouched = 12345;

// Random weights in GGUF's layout, with the values that the format gives them.
struct Weights {
  Weights(Dice& dice, PanelType type, int rows, int blocks, int experts = 1)
      : matrix{type, rows * experts, blocks * kBlockColumns, nullptr} {
    // One byte everywhere makes the largest sums.
    const std::vector<int> extremes{0x00, 0x7F, 0x80, 0xFF};
    const int extreme = dice.one_in(3) ? extremes[dice.between(0, 3)] : -1;
    for (int block = 0; block < matrix.rows * blocks; ++block) add_block(dice, extreme);
    bytes.resize(matrix.bytes(), std::byte{0xFF});
    matrix.data = bytes.data();
    matrix.pack();
    matrix.rows = rows;
  }

  float add_half(float value) {
    const Half half = to_half(value);
    bytes.insert(bytes.end(), {std::byte(half & 0xFF), std::byte(half >> 8)});
    return to_float(half);
  }

  void add_block(Dice& dice, int extreme) {
    const float scale = add_half(dice.real(-1, 1) * (dice.one_in(8) ? 1e-6F : 0.05F));
    const float minimum = matrix.type == PanelType::kQ4_1 ? add_half(dice.real(-1, 1)) : -8 * scale;
    std::vector<int> codes(matrix.type == PanelType::kQ8_0 ? 32 : 16);
    for (int& code : codes) bytes.push_back(std::byte(code = extreme >= 0 ? extreme : dice.between(0, 255)));
    for (int column = 0; column < kBlockColumns; ++column) {
      const int nibble = codes[column % 16] >> (column / 16 * 4) & 0xF;
      values.push_back(matrix.type == PanelType::kQ8_0 ? double{scale} * static_cast<int8_t>(codes[column])
                                                       : double{scale} * nibble + minimum);
    }
  }

  PanelMatrix matrix;
  std::vector<std::byte> bytes;
  std::vector<double> values;
};

PanelType random_type(Dice& dice) { return static_cast<PanelType>(dice.between(0, 2)); }

// Rows of several kinds: plain, all alike, with outliers, huge, tiny and zero.
std::vector<float> random_inputs(Dice& dice, int rows, int columns) {
  std::vector<float> inputs;
  for (int row = 0; row < rows; ++row) {
    const int kind = dice.between(0, 7);
    const float size = kind == 0 ? 1e20F : kind == 1 ? 1e-20F : kind == 2 ? 0 : dice.real(-3, 3);
    for (int column = 0; column < columns; ++column)
      inputs.push_back(size * (kind == 3 ? 1 : dice.real(-1, 1)) *
                       (kind == 4 && dice.one_in(40) ? 3000.0F : 1));
  }
  return inputs;
}

class Products : public KernelTest {
 protected:
  // What the codes of one row stand for.
  static std::vector<double> rounded(const float* inputs, int columns) {
    std::vector<InputBlock> blocks(columns / kBlockColumns);
    kernels().quantize(inputs, static_cast<int>(blocks.size()), blocks.data());
    const bool has_groups = std::string_view(kernels().name).find("vnni") == std::string_view::npos;
    std::vector<double> values;
    for (const InputBlock& block : blocks) {
      for (int at = 0; at < kBlockColumns; ++at) {
        const int multiplier = has_groups ? block.group_multipliers[at / 4 % 2][at / 2 % 2] : 1;
        values.push_back(double{block.scale} * multiplier * block.codes[at]);
      }
    }
    return values;
  }

  static void expect_product(const Weights& weights, int expert, const float* inputs, const float* outputs) {
    const auto [type, rows, columns, data] = weights.matrix;
    const std::vector<double> values = rounded(inputs, columns);
    for (int row = 0; row < rows; ++row) {
      double sum = 0;
      double size = 0;
      for (int column = 0; column < columns; ++column) {
        const double weight = weights.values[(expert * rows + row) * columns + column];
        sum += weight * values[column];
        size += (std::abs(weight) + 1) * std::abs(values[column]);
      }
      ASSERT_NEAR(outputs[row], sum, 1e-6 * size) << "row " << row;
    }
    EXPECT_EQ(outputs[rows], kUntouched);
  }

  // Each row of the result has one more value, which must stay as it is.
  static std::vector<float> multiply(const PanelMatrix& weights, const float* inputs, int tokens, int threads,
                                     const float* biases = nullptr) {
    const size_t stride = weights.rows + 1;
    std::vector<float> outputs(tokens * stride, kUntouched);
    PanelProduct product{
        weights, 1, 1, tokens, tokens, {inputs, size_t(weights.columns)}, 0, {}, {outputs.data(), stride}};
    product.biases = biases;
    Workspace workspace(kernels(), threads);
    workspace.make_room(product.scratch());
    run_together(workspace, threads, product);
    return outputs;
  }
};
FOR_EACH_KERNEL_SET(Products);

TEST_P(Products, CodesAreWithinHalfAStepOfTheirInputs) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    Dice dice(seed);
    const int columns = dice.between(1, 5) * kBlockColumns;
    const std::vector<float> inputs = random_inputs(dice, 1, columns);
    const std::vector<double> values = rounded(inputs.data(), columns);
    const auto largest = [&](int begin, int end) {
      float most = 0;
      for (int at = begin; at < end; ++at) most = std::max(most, std::abs(inputs[at]));
      return most;
    };
    for (int at = 0; at < columns; ++at) {
      // At worst eight equal inputs share 251 steps, and a multiplier is rounded up by one.
      const int first = at / kBlockColumns * kBlockColumns;
      const double step = 8.0 / 251 * (largest(first, first + kBlockColumns) + largest(0, columns) / 16383);
      ASSERT_NEAR(values[at], inputs[at], 0.501 * step) << "seed " << seed;
    }
  }
}

TEST_P(Products, PanelsMatchTheReferenceAndGiveATokenTheSameBitsAlone) {
  for (uint64_t seed = 0; seed < 90 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Dice dice(seed);
    const Weights weights(dice, random_type(dice), dice.between(1, 70), dice.between(1, 5));
    const int tokens = dice.between(1, 19);
    const ptrdiff_t columns = weights.matrix.columns;
    const std::vector<float> inputs = random_inputs(dice, tokens, weights.matrix.columns);
    const std::vector<float> together = multiply(weights.matrix, inputs.data(), tokens, dice.between(1, 3));
    for (int token = 0; token < tokens; ++token) {
      const std::vector<float> alone = multiply(weights.matrix, &inputs[token * columns], 1, 1);
      expect_product(weights, 0, &inputs[token * columns], alone.data());
      EXPECT_EQ(std::memcmp(alone.data(), &together[token * alone.size()], alone.size() * sizeof(float)), 0);
    }
  }
}

TEST_P(Products, BiasesGiveTheBitsOfAnAdditionAfterwards) {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    Dice dice(seed);
    const int rows = dice.between(1, 9) * kPanelRows;
    const Weights weights(dice, random_type(dice), rows, dice.between(1, 3));
    const int tokens = dice.between(1, 19);
    const std::vector<float> inputs = random_inputs(dice, tokens, weights.matrix.columns);
    const std::vector<float> biases = random_floats(dice, rows);
    std::vector<float> sums = multiply(weights.matrix, inputs.data(), tokens, 1);
    for (int at = 0; at < tokens * rows; ++at) sums[at / rows * (rows + 1) + at % rows] += biases[at % rows];
    ASSERT_EQ(multiply(weights.matrix, inputs.data(), tokens, dice.between(1, 3), biases.data()), sums)
        << "seed " << seed;
  }
}

TEST_P(Products, NotANumberReachesItsOwnTokenAndNoOther) {
  for (const float poison : {NAN, INFINITY}) {
    Dice dice(1);
    const Weights weights(dice, PanelType::kQ8_0, 16, 2);
    std::vector<float> inputs = random_floats(dice, size_t{3} * 64);
    inputs[64 + 37] = poison;
    const std::vector<float> outputs = multiply(weights.matrix, inputs.data(), 3, 1);
    for (int row = 0; row < 16; ++row) EXPECT_FALSE(std::isfinite(outputs[17 + row]));
    expect_product(weights, 0, &inputs[0], &outputs[0]);
    expect_product(weights, 0, &inputs[128], &outputs[34]);
  }
}

TEST_P(Products, EachTokenGoesThroughItsOwnExpertsAndASecondProductReusesTheInputs) {
  for (uint64_t seed = 0; seed < 30 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Dice dice(seed);
    const int experts = dice.between(2, 9);
    const int used = dice.between(1, 3);
    const int tokens = dice.between(1, 9);
    const int own_inputs = dice.one_in(2) ? used : 1;
    const int rows = dice.between(1, 2) * kPanelRows;
    const Weights first(dice, random_type(dice), rows, 2, experts);
    const Weights second(dice, random_type(dice), rows, 2, experts);
    const std::vector<float> inputs = random_inputs(dice, tokens * own_inputs, 64);
    std::vector<int32_t> chosen(static_cast<size_t>(tokens) * used);
    for (int32_t& expert : chosen) expert = dice.between(0, experts - 1);

    const size_t stride = rows + 1;
    std::vector<float> outputs(2 * chosen.size() * stride, kUntouched);
    const PanelProduct product{first.matrix,
                               experts,
                               tokens,
                               own_inputs,
                               used,
                               {inputs.data(), 64},
                               size_t{64} * own_inputs,
                               {chosen.data(), size_t(used)},
                               {outputs.data(), stride}};
    PanelProduct again = product;
    again.weights = second.matrix;
    again.outputs.data += chosen.size() * stride;
    again.inputs_are_quantized = true;
    const int threads = dice.between(1, 3);
    Workspace workspace(kernels(), threads);
    workspace.make_room(product.scratch());
    run_together(workspace, threads, product, again);
    for (size_t route = 0; route < chosen.size(); ++route) {
      const float* input = &inputs[64 * (own_inputs == 1 ? route / used : route)];
      expect_product(first, chosen[route], input, product.outputs[route]);
      expect_product(second, chosen[route], input, again.outputs[route]);
    }
  }
}

TEST(Panels, ARowReadsBackAsGgufDefinesIt) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    Dice dice(seed);
    const Weights weights(dice, random_type(dice), dice.between(1, 40), dice.between(1, 3));
    std::vector<float> row(weights.matrix.columns);
    for (int index = 0; index < weights.matrix.rows; ++index) {
      weights.matrix.read_row(index, row.data());
      for (size_t at = 0; at < row.size(); ++at)
        ASSERT_NEAR(row[at], weights.values[index * row.size() + at], 1e-6);
    }
  }
}

TEST(Panels, EveryHalfSurvivesTheWayToAFloatAndBack) {
  for (int bits = 0; bits <= 0xFFFF; ++bits) {
    const float value = to_float(static_cast<Half>(bits));
    ASSERT_EQ(std::isnan(value), (bits & 0x7FFF) > 0x7C00);
    ASSERT_TRUE(std::isnan(value) || to_half(value) == bits) << bits;
  }
}

}  // namespace
}  // namespace plateau
