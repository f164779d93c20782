// The attention kernel against the textbook formula, in double precision.
#include "attention/attention.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

namespace plateau {
namespace {

constexpr Half kHidden = 0xFC00;
constexpr Half kNotANumber = 0x7E00;

// For normal numbers, which are all that the cases hold.
double widen(Half half) {
  return std::ldexp((half & 0x8000) != 0 ? -1.0 : 1.0, ((half >> 10) & 31) - 25) * (1024 + (half & 1023));
}

struct Case {
  explicit Case(unsigned seed) : random(seed) {
    group.heads = between(1, HeadGroup::kMostHeads);
    group.key_width = HeadGroup::kWidthMultiple * between(1, 4);
    group.value_width = HeadGroup::kWidthMultiple * between(1, 4);
    group.scale = 0.01F * static_cast<float>(between(1, 100));
    group.query_stride = group.key_width + between(0, 9);
    group.key_stride = group.key_width + between(0, 9);
    group.value_stride = group.value_width + between(0, 9);
    group.cells = HeadGroup::kCellMultiple * between(1, 20);

    queries.resize(group.heads * group.query_stride);
    for (float& query : queries) query = static_cast<float>(widen(half()));
    // From a token that sees nothing to one that sees everything. What it cannot see must not be read.
    const int percent_seen = std::clamp(between(-10, 120), 0, 100);
    for (int cell = 0; cell < group.cells; ++cell) {
      const bool seen = between(0, 99) < percent_seen;
      mask.push_back(seen ? 0 : kHidden);
      for (size_t at = 0; at < group.key_stride; ++at) keys.push_back(seen ? half() : kNotANumber);
      for (size_t at = 0; at < group.value_stride; ++at) values.push_back(seen ? half() : kNotANumber);
    }
    output.assign(static_cast<size_t>(group.heads) * group.value_width, NAN);
    group.queries = queries.data();
    group.keys = keys.data();
    group.values = values.data();
    group.mask = mask.data();
    group.output = output.data();
  }

  int between(int least, int most) { return std::uniform_int_distribution(least, most)(random); }
  Half half() { return static_cast<Half>(between(0, 1) << 15 | between(11 << 10, 16 << 10)); }

  std::vector<double> expected(int head) const {
    std::vector<double> sums(group.value_width);
    double total = 0;
    for (int cell = 0; cell < group.cells; ++cell) {
      if (mask[cell] == kHidden) continue;
      double score = 0;
      for (int at = 0; at < group.key_width; ++at) {
        score += queries[head * group.query_stride + at] * widen(keys[cell * group.key_stride + at]);
      }
      const double weight = std::exp(score * group.scale);
      total += weight;
      for (int at = 0; at < group.value_width; ++at)
        sums[at] += weight * widen(values[cell * group.value_stride + at]);
    }
    for (double& sum : sums) sum = total > 0 ? sum / total : 0;
    return sums;
  }

  std::mt19937 random;
  HeadGroup group{};
  std::vector<float> queries, output;
  std::vector<Half> keys, values, mask;
};

#ifdef __x86_64__
TEST(Attention, EqualsTheFormulaOverTheCellsThatATokenSees) {
  ASSERT_NE(supported_attention(), nullptr) << "The tests need a CPU with AVX2.";
  for (unsigned seed = 0; seed < 150; ++seed) {
    const Case sample(seed);
    supported_attention()(sample.group);
    for (int head = 0; head < sample.group.heads; ++head) {
      const std::vector<double> expected = sample.expected(head);
      for (int at = 0; at < sample.group.value_width; ++at) {
        ASSERT_NEAR(sample.output[head * sample.group.value_width + at], expected[at], 1e-4)
            << "seed " << seed;
      }
    }
  }
}
#endif

}  // namespace
}  // namespace plateau
