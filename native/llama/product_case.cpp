#include "llama/product_case.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "sampler/random.h"

namespace plateau {
namespace {

constexpr size_t kSize = ProductCase::kSize;
// Primes, so that no two of a kernel's tiles are alike.
constexpr size_t kDistinctRows = 67;
constexpr size_t kDistinctTokens = 13;
// Some models' activations are beyond the range of F16, and so are these.
constexpr double kLargestInput = 1e5;

std::vector<float> random_rows(size_t rows, double largest) {
  Random random(rows, 0);
  std::vector<float> values(rows * kSize);
  for (float& value : values) value = static_cast<float>(largest * (2 * random.uniform() - 1));
  return values;
}

template <typename Value>
std::vector<Value> repeated(const std::vector<Value>& values, size_t count) {
  std::vector<Value> all;
  all.reserve(count + values.size());
  while (all.size() < count) all.insert(all.end(), values.begin(), values.end());
  all.resize(count);
  return all;
}

}  // namespace

ProductCase::ProductCase(ggml_type type, int tokens)
    : inputs(repeated(random_rows(kDistinctTokens, kLargestInput), tokens * kSize)) {
  std::vector<float> rows = random_rows(kDistinctRows, 1);
  std::vector<std::byte> quantized(kDistinctRows * ggml_row_size(type, kSize));
  ggml_quantize_chunk(type, rows.data(), quantized.data(), 0, kDistinctRows, kSize, nullptr);
  ggml_get_type_traits(type)->to_float(quantized.data(), rows.data(), std::ssize(rows));
  weights = repeated(quantized, kSize * ggml_row_size(type, kSize));
  for (size_t token = 0; token < kDistinctTokens; ++token) {
    const auto input = std::span(inputs).subspan(token * kSize, kSize);
    for (size_t row = 0; row < kDistinctRows; ++row)
      answers_.push_back(std::inner_product(input.begin(), input.end(), &rows[row * kSize], 0.0));
  }
}

double ProductCase::error_of(std::span<const float> outputs) const {
  double largest = 0;
  for (size_t at = 0; at < outputs.size(); ++at) {
    if (!std::isfinite(outputs[at])) return INFINITY;
    const double answer = answers_[at / kSize % kDistinctTokens * kDistinctRows + at % kSize % kDistinctRows];
    largest = std::max(largest, std::abs(outputs[at] - answer));
  }
  const double squares = std::inner_product(answers_.begin(), answers_.end(), answers_.begin(), 0.0);
  return largest / std::sqrt(squares / static_cast<double>(answers_.size()));
}

}  // namespace plateau
