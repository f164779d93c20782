// The sampler, on each instruction set that this CPU has, against a plain version that sorts in doubles.
#include "sampler/sampler.h"

#include <cmath>
#include <numeric>

#include "test/rig.h"

namespace plateau {
namespace {

struct Case {
  std::vector<float> logits;
  Sampling sampling;
  std::vector<Token> prompt;
  std::vector<Token> answer;
  bool even_only = false;
};

Case random_case(Dice& dice) {
  Case made;
  const int size = dice.one_in(2) ? dice.between(2, 40) : dice.between(250, 1100);
  const float spread = dice.real(0.5, 12);
  const bool ties = dice.one_in(4);
  for (int token = 0; token < size; ++token) {
    const float logit = dice.real(-spread, spread);
    made.logits.push_back(token > 0 && dice.one_in(30) ? -INFINITY : ties ? std::round(logit) : logit);
  }
  Sampling& sampling = made.sampling;
  sampling.temperature = dice.one_in(8) ? 0 : dice.real(0.2F, 2);
  if (dice.one_in(3)) sampling.top_k = dice.one_in(2) ? dice.between(1, 4) : dice.between(1, size + 5);
  if (dice.one_in(2)) sampling.top_p = dice.real(0, 1);
  if (dice.one_in(3)) sampling.min_p = dice.real(0, 0.6F);
  if (!ties && dice.one_in(2)) {
    sampling.repetition_penalty = dice.real(0.5, 2);
    sampling.presence_penalty = dice.real(-2, 2);
    sampling.frequency_penalty = dice.real(-1, 1);
    sampling.logit_bias = {{dice.between(0, size - 1), dice.real(-5, 15)}};
  }
  for (int left = 12; left > 0; --left)
    (dice.one_in(2) ? made.prompt : made.answer).push_back(dice.between(0, size - 1));
  made.even_only = dice.one_in(4);
  return made;
}

std::vector<double> adjusted_logits(const Case& given) {
  const Sampling& sampling = given.sampling;
  std::vector<double> logits(given.logits.begin(), given.logits.end());
  for (const auto& [token, bias] : sampling.logit_bias) logits[token] += bias;
  for (Token token = 0; token < std::ssize(logits); ++token) {
    double& logit = logits[token];
    const auto uses = static_cast<double>(std::count(given.answer.begin(), given.answer.end(), token));
    if (uses > 0 || std::count(given.prompt.begin(), given.prompt.end(), token) > 0) {
      logit = logit > 0 ? logit / sampling.repetition_penalty : logit * sampling.repetition_penalty;
    }
    if (uses > 0) logit -= sampling.presence_penalty + uses * sampling.frequency_penalty;
    if (given.even_only && token % 2 == 1) logit = -std::numeric_limits<double>::infinity();
  }
  return logits;
}

std::vector<double> probabilities(const Case& given) {
  const Sampling& sampling = given.sampling;
  const std::vector<double> logits = adjusted_logits(given);
  const auto peak = std::max_element(logits.begin(), logits.end());
  std::vector<double> weights(logits.size());
  if (sampling.temperature == 0) {
    weights[peak - logits.begin()] = 1;
    return weights;
  }
  for (size_t token = 0; token < logits.size(); ++token)
    weights[token] = std::exp((logits[token] - *peak) / sampling.temperature);

  std::vector<double> sorted = weights;
  std::sort(sorted.rbegin(), sorted.rend());
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(sorted)) {
    std::erase_if(sorted, [least = sorted[sampling.top_k - 1]](double weight) { return weight < least; });
  }
  double left = sampling.top_p * std::accumulate(sorted.begin(), sorted.end(), 0.0);
  size_t last = 0;
  while ((left -= sorted[last]) > 0 && last + 1 < sorted.size()) ++last;
  for (double& weight : weights) {
    if (weight < sorted[last] || weight < sampling.min_p) weight = 0;
  }
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (double& weight : weights) weight /= total;
  return weights;
}

// Kolmogorov's distance, with the tokens in order of probability, where a wrong weight adds up.
double distance(const std::vector<double>& expected, const std::vector<double>& seen) {
  std::vector<size_t> order(expected.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](size_t a, size_t b) { return expected[a] > expected[b]; });
  double gap = 0;
  double widest = 0;
  for (const size_t token : order) widest = std::max(widest, std::abs(gap += expected[token] - seen[token]));
  return widest;
}

template <typename Check>
void for_each_case(uint64_t count, Check check_case) {
  for (const Kernels* const* kernels = supported_kernels(); *kernels != nullptr; ++kernels) {
    for (uint64_t seed = 0; seed < count && !testing::Test::HasFailure(); ++seed) {
      SCOPED_TRACE(std::string((*kernels)->name) + ", seed " + std::to_string(seed));
      Dice dice(seed);
      Case given = random_case(dice);
      Sampler sampler(given.logits.size(), **kernels);
      check_case(given, sampler, dice);
    }
  }
}

TEST(Sampler, DrawsFromTheReferenceDistribution) {
  constexpr int kDraws = 2000;
  for_each_case(100, [](const Case& given, Sampler& sampler, Dice& dice) {
    const std::vector<double> expected = probabilities(given);
    std::vector<double> seen(expected.size());
    Random random(dice.between(0, 1000), 0);
    Pattern even;
    even.rest = {&Pattern::kAnyEven, 1};
    for (int draw = 0; draw < kDraws; ++draw) {
      const History history{given.prompt, given.answer};
      auto drawn =
          sampler.draw(given.logits, given.sampling, history, given.even_only ? &even : nullptr, random);
      if (given.even_only)
        drawn = sampler.constrain(drawn, given.logits, given.sampling, history, even, random);
      const Token token = drawn.value_or(-1);
      ASSERT_GT(expected.at(token), 0) << "token " << token << " should have been cut";
      seen[token] += 1.0 / kDraws;
    }
    // A true sample is this far off about once in 100,000 times.
    EXPECT_LT(distance(expected, seen), 2.5 / std::sqrt(kDraws));
  });
}

TEST(Sampler, BeamsKeepTheTokensThatSamplingKeeps) {
  for_each_case(300, [](Case& given, Sampler& sampler, Dice& /*dice*/) {
    given.even_only = false;
    given.sampling.repetition_penalty = 1;
    given.sampling.temperature += 1;
    const std::vector<double> expected = probabilities(given);
    const auto logprobs = sampler.beam_logprobs(given.logits, given.sampling, {given.prompt, given.answer});
    const auto kept =
        std::count_if(expected.begin(), expected.end(), [](double chance) { return chance > 0; });
    for (size_t token = 0; token < expected.size() && kept >= 2; ++token) {
      ASSERT_EQ(std::isfinite(logprobs[token]), expected[token] > 0) << "token " << token;
    }
  });
}

TEST(Sampler, ScoresAreTheLogSoftmax) {
  for_each_case(300, [](const Case& given, Sampler& sampler, Dice& dice) {
    double total = 0;
    for (const float logit : given.logits) total += std::exp(static_cast<double>(logit));
    std::vector<float> sorted = given.logits;
    std::erase(sorted, -INFINITY);
    std::sort(sorted.rbegin(), sorted.rend());

    Arena arena(4096);
    const Scores row = Scores::take(arena, 1, std::min<size_t>(dice.between(0, 20), sorted.size()));
    sampler.score(given.logits, 0, row);
    EXPECT_NEAR(row.logprobs[0], given.logits[0] - std::log(total), 1e-5);
    for (size_t place = 0; place < row.width; ++place) {
      EXPECT_EQ(given.logits[row.top_tokens[place]], sorted[place]);
      EXPECT_NEAR(row.top_logprobs[place], sorted[place] - std::log(total), 1e-5);
    }
  });
}

TEST(Sampler, SurvivesExtremeNumbers) {
  const auto draw = [](const std::vector<float>& logits, float temperature) {
    Sampling sampling;
    sampling.temperature = temperature;
    sampling.top_p = 0.9F;
    Random random(1, 0);
    return Sampler(logits.size()).draw(logits, sampling, {}, nullptr, random);
  };
  EXPECT_EQ(draw({1, 3, 2}, 1e-38F), 1);
  EXPECT_EQ(draw({-3e38F, 3e38F, 0}, 1e-4F), 1);
  EXPECT_EQ(draw({-INFINITY, 5, -INFINITY}, 3e38F), 1);
  EXPECT_EQ(draw({0, INFINITY, 0}, 1), 1);
  EXPECT_EQ(draw({NAN, -INFINITY, NAN}, 1), std::nullopt);
}

TEST(Sampler, FindsOneNanAnywhereInARowAndThenGivesNothing) {
  for (const Kernels* const* kernels = supported_kernels(); *kernels != nullptr; ++kernels) {
    for (uint64_t seed = 0; seed < 200; ++seed) {
      Dice dice(seed);
      std::vector<float> logits(dice.between(1, 700), dice.one_in(2) ? 1.0F : -INFINITY);
      Sampler sampler(logits.size(), **kernels);
      ASSERT_FALSE(sampler.has_nan(logits));
      logits[dice.between(0, static_cast<int>(logits.size()) - 1)] = NAN;
      Random random(seed, 0);
      Arena arena(Scores::arena_bytes(1, 2));
      ASSERT_TRUE(sampler.has_nan(logits));
      ASSERT_EQ(sampler.draw(logits, {}, {}, nullptr, random), std::nullopt);
      ASSERT_FALSE(sampler.score(logits, 0, Scores::take(arena, 1, 2)));
    }
  }
}

}  // namespace
}  // namespace plateau
