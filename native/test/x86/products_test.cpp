// The products of each type of weights against plain loops in double precision.
#include "cpu/products.h"

#include <cmath>
#include <cstring>
#include <string_view>

#include "test/x86/kernel_sets.h"

namespace plateau {
namespace {

constexpr float kUntouched = 12345;

const GgufFormat& random_format(Dice& dice) {
  return gguf_formats()[dice.between(0, static_cast<int>(gguf_formats().size()) - 1)];
}

// A width that the type can have in panels.
int random_columns(Dice& dice, const GgufFormat& format, int most) {
  const int unit = std::max(format.columns, kBlockColumns);
  return unit * dice.between(1, std::max(1, most / unit));
}

// `matrix` is the first expert.
struct Weights : GgufWeights {
  Weights(Dice& dice, const GgufFormat& format, int rows, int columns, int experts = 1)
      : GgufWeights(dice, format, rows * experts, columns) {
    pack();
    matrix.rows = rows;
  }
};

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
  // What one row stands for, once it is prepared for weights of that type.
  static std::vector<double> rounded(WeightType type, const float* inputs, int columns) {
    if (type == WeightType::kBf16 && std::string_view(kernels().name).ends_with("bf16")) {
      std::vector<double> values;
      for (int column = 0; column < columns; ++column) {
        int exponent = 0;
        const double fraction = std::frexp(inputs[column], &exponent);
        values.push_back(std::ldexp(std::nearbyint(256 * fraction), exponent - 8));
      }
      return values;
    }
    if (is_float(type)) return {inputs, inputs + columns};
    std::vector<InputBlock> blocks(columns / kBlockColumns);
    kernels().prepare_inputs(type, inputs, static_cast<int>(blocks.size()),
                             reinterpret_cast<InputLine*>(blocks.data()));
    const bool has_groups = std::string_view(kernels().name).find("vnni") == std::string_view::npos;
    std::vector<double> values;
    for (const InputBlock& block : blocks) {
      for (int at = 0; at < kBlockColumns; ++at) {
        const int multiplier = has_groups ? block.group_multipliers[at / 16][at / 2 % 2] : 1;
        values.push_back(double{block.scale} * multiplier * block.codes[at]);
      }
    }
    return values;
  }

  static void expect_product(const GgufWeights& weights, int expert, const float* inputs,
                             const float* outputs) {
    expect_sums(weights, expert, rounded(weights.matrix.type, inputs, weights.matrix.columns), outputs);
  }

  static void expect_sums(const GgufWeights& weights, int expert, const std::vector<double>& values,
                          const float* outputs) {
    const auto [type, rows, columns, data] = weights.matrix;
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
    const std::vector<double> values = rounded(WeightType::kQ8_0, inputs.data(), columns);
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
  struct Limits {
    int rows, columns, tokens;
  };
  // Mostly small. One has columns for several slices, and one has tokens for several tasks.
  const std::vector<Limits> cases{{70, 160, 19}, {70, 160, 19}, {70, 160, 19},
                                  {40, 512, 9},  {5, 7000, 3},  {3, 32, 300}};
  for (uint64_t seed = 0; seed < cases.size() * gguf_formats().size() && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Dice dice(seed);
    const GgufFormat& format = gguf_formats()[seed / cases.size()];
    const Limits& most = cases[seed % cases.size()];
    const Weights weights(dice, format, dice.between(1, most.rows),
                          random_columns(dice, format, most.columns));
    const int tokens =
        dice.between(most.tokens > PanelTask::kMostTokens ? PanelTask::kMostTokens : 1, most.tokens);
    const ptrdiff_t columns = weights.matrix.columns;
    const std::vector<float> inputs = random_inputs(dice, tokens, weights.matrix.columns);
    const std::vector<float> together = multiply(weights.matrix, inputs.data(), tokens, dice.between(1, 3));
    const size_t stride = weights.matrix.rows + 1;
    for (int token = 0; token < tokens; ++token) {
      expect_product(weights, 0, &inputs[token * columns], &together[token * stride]);
      if (token >= 19 && !dice.one_in(30)) continue;
      const std::vector<float> alone = multiply(weights.matrix, &inputs[token * columns], 1, 1);
      EXPECT_EQ(std::memcmp(alone.data(), &together[token * stride], stride * sizeof(float)), 0);
    }
  }
}

TEST_P(Products, RowsOfFloatsMatchTheReferenceAndGiveATokenTheSameBitsAlone) {
  for (uint64_t seed = 0; seed < 90 && !HasFailure(); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Dice dice(seed);
    const GgufWeights weights(dice, gguf_formats()[seed % 3], dice.between(1, 40), dice.between(1, 70));
    const auto [type, rows, columns, data] = weights.matrix;
    const size_t stride = rows + 1;
    const auto run = [matrix = FloatMatrix{type, rows, columns, data}, stride](const float* inputs,
                                                                               int tokens, int threads) {
      std::vector<float> outputs(tokens * stride, kUntouched);
      Workspace workspace(kernels(), threads);
      run_together(workspace, threads,
                   FloatProduct{matrix, {inputs, size_t(matrix.columns)}, {outputs.data(), stride}, tokens});
      return outputs;
    };
    const int tokens = dice.between(1, 30);
    const std::vector<float> inputs = random_floats(dice, static_cast<size_t>(tokens) * columns);
    const std::vector<float> together = run(inputs.data(), tokens, dice.between(1, 3));
    for (ptrdiff_t token = 0; token < tokens; ++token) {
      const float* own = &inputs[token * columns];
      expect_sums(weights, 0, {own, own + columns}, &together[token * stride]);
    }
    const ptrdiff_t token = dice.between(0, tokens - 1);
    const float* outputs = &together[token * stride];
    EXPECT_EQ(run(&inputs[token * columns], 1, 1), std::vector(outputs, outputs + stride));
  }
}

TEST_P(Products, BiasesGiveTheBitsOfAnAdditionAfterwards) {
  for (uint64_t seed = 0; seed < 30; ++seed) {
    Dice dice(seed);
    const int rows = dice.between(1, 9) * kPanelRows;
    const GgufFormat& format = random_format(dice);
    const Weights weights(dice, format, rows, random_columns(dice, format, 96));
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
  for (const GgufFormat& format : gguf_formats()) {
    for (const float poison : {NAN, INFINITY}) {
      Dice dice(1);
      const Weights weights(dice, format, 16, 256);
      std::vector<float> inputs = random_floats(dice, size_t{3} * 256);
      inputs[256 + 37] = poison;
      const std::vector<float> outputs = multiply(weights.matrix, inputs.data(), 3, 1);
      for (int row = 0; row < 16; ++row) EXPECT_FALSE(std::isfinite(outputs[17 + row]));
      expect_product(weights, 0, &inputs[0], &outputs[0]);
      expect_product(weights, 0, &inputs[512], &outputs[34]);
    }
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
    const GgufFormat& format = gguf_formats()[seed % gguf_formats().size()];
    const GgufFormat& other = random_format(dice);
    const int columns = std::max({64, format.columns, other.columns});
    const Weights first(dice, format, rows, columns, experts);
    const Weights second(dice, other, rows, columns, experts);
    const std::vector<float> inputs = random_inputs(dice, tokens * own_inputs, columns);
    std::vector<int32_t> chosen(static_cast<size_t>(tokens) * used);
    for (int32_t& expert : chosen) expert = dice.between(0, experts - 1);

    const size_t stride = rows + 1;
    std::vector<float> outputs(2 * chosen.size() * stride, kUntouched);
    const PanelProduct product{first.matrix,
                               experts,
                               tokens,
                               own_inputs,
                               used,
                               {inputs.data(), size_t(columns)},
                               size_t(columns) * own_inputs,
                               {chosen.data(), size_t(used)},
                               {outputs.data(), stride}};
    PanelProduct again = product;
    again.weights = second.matrix;
    again.outputs.data += chosen.size() * stride;
    again.inputs_are_prepared = PanelProduct::share_inputs(format.type, other.type);
    const int threads = dice.between(1, 3);
    Workspace workspace(kernels(), threads);
    workspace.make_room(product.scratch());
    workspace.make_room(again.scratch());
    run_together(workspace, threads, product, again);
    for (size_t route = 0; route < chosen.size(); ++route) {
      const float* input = &inputs[columns * (own_inputs == 1 ? route / used : route)];
      expect_product(first, chosen[route], input, product.outputs[route]);
      expect_product(second, chosen[route], input, again.outputs[route]);
    }
  }
}

TEST_P(Products, ARowReadsBackAsGgufDefinesItAndKeepsItsSize) {
  for (uint64_t seed = 0; seed < 4 * gguf_formats().size(); ++seed) {
    Dice dice(seed);
    const GgufFormat& format = gguf_formats()[seed / 4];
    const Weights weights(dice, format, dice.between(1, 40), random_columns(dice, format, 512));
    std::vector<float> row(weights.matrix.columns);
    ASSERT_EQ(weights.matrix.panel_bytes(), kPanelRows * row.size() / format.columns * format.bytes);
    for (int index = 0; index < weights.matrix.rows; ++index) {
      kernels().read_row(weights.matrix, index, row.data());
      for (size_t at = 0; at < row.size(); ++at)
        ASSERT_EQ(row[at], static_cast<float>(weights.values[index * row.size() + at])) << "seed " << seed;
    }
  }
}

}  // namespace
}  // namespace plateau
