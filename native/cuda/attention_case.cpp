#include "cuda/attention_case.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "sampler/random.h"

namespace plateau::cuda {
namespace {

constexpr uint16_t kHalfNan = 0x7E00;
constexpr int kUnheldCells = 40;
// Scores then spread over several units, so that each token's answer hangs on a few cells.
constexpr double kQueryRange = 5;

// A 16-bit float with either sign, and a size from 1/8 to 2.
uint16_t random_half(Random& random) {
  const auto bits = static_cast<int>(random.uniform() * 0x2000);
  return static_cast<uint16_t>((bits & 0x1000) << 3 | (0x3000 + (bits & 0xFFF)));
}

double value_of(uint16_t half) {
  return std::ldexp((half & 0x8000) != 0 ? -1.0 : 1.0, (half >> 10 & 31) - 25) * (1024 + (half & 1023));
}

}  // namespace

AttentionCase::AttentionCase(const Recipe& recipe, uint64_t seed)
    : recipe(recipe),
      heads(recipe.kv_heads * recipe.group),
      scale(1 / std::sqrt(static_cast<float>(recipe.width))) {
  Random random(seed, 0);
  const auto within = [&](double range) { return static_cast<float>(range * (2 * random.uniform() - 1)); };
  for (const Sequence& sequence : recipe.sequences) cells += sequence.length;
  tables_.resize(cells += kUnheldCells);
  std::iota(tables_.begin(), tables_.end(), 0);
  for (int left = cells; left > 1; --left)
    std::swap(tables_[left - 1], tables_[static_cast<size_t>(random.uniform() * left)]);

  const size_t cell_halves = static_cast<size_t>(recipe.kv_heads) * recipe.width;
  for (std::vector<uint16_t>* pool : {&keys, &values}) {
    pool->assign(cells * cell_halves, kHalfNan);
    for (const Cell cell : std::span(tables_).first(cells - kUnheldCells))
      std::generate_n(&(*pool)[cell * cell_halves], cell_halves, [&] { return random_half(random); });
  }
  const Cell* table = tables_.data();
  for (const Sequence& sequence : recipe.sequences) {
    runs.push_back({table, tokens, sequence.length - sequence.tokens, sequence.tokens});
    table += sequence.length;
    tokens += sequence.tokens;
  }
  queries.resize(static_cast<size_t>(tokens) * heads * recipe.width);
  std::ranges::generate(queries, [&] { return within(kQueryRange); });
  sinks.resize(recipe.has_sinks ? heads : 0);
  std::ranges::generate(sinks, [&] { return kQueryRange + within(2); });
}

StepPlan::Limits AttentionCase::limits() const {
  const int longest = std::ranges::max(recipe.sequences, {}, &Sequence::length).length;
  return {static_cast<int>(runs.size()), longest, tokens, heads, recipe.group, recipe.width};
}

std::vector<double> AttentionCase::right_answer(const TokenRun& run, int token, int head) const {
  const size_t width = recipe.width;
  const float* query = &queries[(static_cast<size_t>(run.first_token + token) * heads + head) * width];
  const int own = run.first_position + token;
  std::vector<double> answer(width);
  double total = sinks.empty() ? 0 : std::exp(sinks[head]);
  for (int position = recipe.window.first_visible(own); position <= own; ++position) {
    const size_t start =
        (static_cast<size_t>(run.cells[position]) * recipe.kv_heads + head / recipe.group) * width;
    double score = 0;
    for (size_t at = 0; at < width; ++at) score += scale * query[at] * value_of(keys[start + at]);
    if (recipe.soft_cap != 0) score = recipe.soft_cap * std::tanh(score / recipe.soft_cap);
    const double weight = std::exp(score);
    total += weight;
    for (size_t at = 0; at < width; ++at) answer[at] += weight * value_of(values[start + at]);
  }
  for (double& value : answer) value /= total;
  return answer;
}

float AttentionCase::error_of(std::span<const float> outputs) const {
  double worst = 0;
  auto output = outputs.begin();
  for (const TokenRun& run : runs) {
    for (int row = 0; row < run.tokens * heads; ++row) {
      for (const double right : right_answer(run, row / heads, row % heads)) {
        if (std::isnan(*output)) return std::numeric_limits<float>::infinity();
        worst = std::max(worst, std::abs(*output++ - right));
      }
    }
  }
  return static_cast<float>(worst);
}

}  // namespace plateau::cuda
