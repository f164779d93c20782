// The convolution, the gated delta net and the scan, against plain loops in double precision.
#include "cpu/recurrences.h"

#include <cmath>
#include <limits>
#include <numeric>

#include "test/x86/kernel_sets.h"

namespace plateau {
namespace {

using Floats = std::vector<float>;

// A layer below has its sizes, its `operation` on a step whose tokens each have one row of inputs, and the
// `reference` for one token.
struct Sizes {
  size_t state;
  size_t inputs;
  size_t outputs;
};

struct ConvolutionLayer {
  explicit ConvolutionLayer(Dice& dice)
      : channels(16 * dice.between(1, 36)),
        taps(dice.between(CausalConvolution::kFewestTaps, CausalConvolution::kMostTaps)),
        silu(dice.one_in(2)),
        weights(random_floats(dice, static_cast<size_t>(channels) * taps, 2)),
        biases(random_floats(dice, dice.one_in(2) ? channels : 0)) {}

  Sizes sizes() const { return {weights.size() - channels, size_t{3} + channels, weights.size() / taps}; }

  CausalConvolution operation(Rows<float> states, Rows<const float> inputs, Rows<float> outputs) const {
    return {states, channels, taps,   weights.data(), biases.empty() ? nullptr : biases.data(),
            silu,   inputs,   outputs};
  }

  void reference(double* state, const float* inputs, double* outputs) const {
    for (int channel = 0; channel < channels; ++channel, state += taps - 1) {
      std::vector<double> window(state, state + taps - 1);
      window.push_back(inputs[channel]);
      const double sum = std::inner_product(window.begin(), window.end(), weights.begin() + channel * taps,
                                            biases.empty() ? 0.0 : biases[channel]);
      outputs[channel] = silu ? sum / (1 + std::exp(-sum)) : sum;
      std::copy(window.begin() + 1, window.end(), state);
    }
  }

  int channels;
  int taps;
  bool silu;
  Floats weights;
  Floats biases;
};

// A token's inputs are its queries, keys, values, log decays and betas.
struct DeltaNetLayer {
  explicit DeltaNetLayer(Dice& dice)
      : key_heads(dice.between(1, 2)),
        heads(key_heads * dice.between(1, 2)),
        width(dice.one_in(8) ? 128 : 16 * dice.between(1, 3)),
        norm_epsilon(dice.one_in(2) ? std::optional(0.1F) : std::nullopt) {}

  size_t keys_at() const { return static_cast<size_t>(key_heads) * width; }
  size_t values_at() const { return 2 * keys_at(); }
  size_t decays_at() const { return values_at() + static_cast<size_t>(heads) * width; }
  size_t betas_at() const { return decays_at() + heads; }
  Sizes sizes() const {
    const size_t outputs = decays_at() - values_at();
    return {outputs * width, betas_at() + heads, outputs};
  }

  // The state is stable only if keys are short, decays are under 1 and betas are positive.
  void tame(float* inputs) const {
    for (size_t at = keys_at(); at < values_at() && !norm_epsilon; ++at)
      inputs[at] /= std::sqrt(static_cast<float>(width));
    for (size_t at = decays_at(); at < betas_at(); ++at) inputs[at] = -std::abs(inputs[at]) / 8;
    for (size_t at = betas_at(); at < sizes().inputs; ++at) inputs[at] = std::abs(inputs[at]);
  }

  GatedDeltaNet operation(Rows<float> states, Rows<const float> inputs, Rows<float> outputs) const {
    return {states,
            heads,
            key_heads,
            width,
            norm_epsilon,
            inputs,
            inputs.from(0, keys_at()),
            inputs.from(0, values_at()),
            inputs.from(0, decays_at()),
            inputs.from(0, betas_at()),
            outputs};
  }

  std::vector<double> normalized(const float* values) const {
    std::vector<double> result(values, values + width);
    const double squares = std::inner_product(result.begin(), result.end(), result.begin(), 0.0);
    for (double& value : result) value /= norm_epsilon ? std::sqrt(squares + *norm_epsilon) : 1;
    return result;
  }

  void reference(double* row, const float* inputs, double* outputs) const {
    for (int head = 0; head < heads; ++head) {
      const auto query = normalized(inputs + head % key_heads * width);
      const auto key = normalized(inputs + keys_at() + head % key_heads * width);
      const double decay = std::exp(double{inputs[decays_at() + head]});
      for (int at = head * width; at < (head + 1) * width; ++at, row += width) {
        for (int column = 0; column < width; ++column) row[column] *= decay;
        const double error = inputs[values_at() + at] - std::inner_product(key.begin(), key.end(), row, 0.0);
        for (int column = 0; column < width; ++column)
          row[column] += inputs[betas_at() + head] * error * key[column];
        outputs[at] = std::inner_product(query.begin(), query.end(), row, 0.0) / std::sqrt(width);
      }
    }
  }

  int key_heads;
  int heads;
  int width;
  std::optional<float> norm_epsilon;
};

// A token's inputs are its x, B, C and dt.
struct ScanLayer {
  explicit ScanLayer(Dice& dice)
      : groups(dice.between(1, 2)),
        heads(groups * dice.between(1, 3)),
        head_width(4 * dice.between(1, 10)),
        state_width(dice.one_in(8) ? 128 : 16 * dice.between(1, 3)),
        a(heads),
        d(random_floats(dice, dice.one_in(2) ? heads : 0)) {
    for (float& rate : a) rate = dice.real(-0.5F, -0.05F);
  }

  size_t b_at() const { return static_cast<size_t>(heads) * head_width; }
  size_t c_at() const { return b_at() + static_cast<size_t>(groups) * state_width; }
  size_t dt_at() const { return 2 * c_at() - b_at(); }
  Sizes sizes() const { return {b_at() * state_width, dt_at() + heads, b_at()}; }

  // Some steps are so long that e^dt is no float.
  void tame(float* inputs) const {
    for (size_t at = dt_at(); at < sizes().inputs; ++at) inputs[at] *= inputs[at] > 0.98F ? 100 : 4;
  }

  SsmScan operation(Rows<float> states, Rows<const float> inputs, Rows<float> outputs) const {
    return {states,
            heads,
            groups,
            head_width,
            state_width,
            a.data(),
            d.empty() ? nullptr : d.data(),
            inputs,
            inputs.from(0, dt_at()),
            inputs.from(0, b_at()),
            inputs.from(0, c_at()),
            outputs};
  }

  void reference(double* row, const float* inputs, double* outputs) const {
    for (int head = 0; head < heads; ++head) {
      const int group_column = head * groups / heads * state_width;
      const float* b = inputs + b_at() + group_column;
      const float* c = inputs + c_at() + group_column;
      const double step = std::log1p(std::exp(double{inputs[dt_at() + head]}));
      const double decay = std::exp(step * a[head]);
      for (int at = head * head_width; at < (head + 1) * head_width; ++at, row += state_width) {
        for (int column = 0; column < state_width; ++column)
          row[column] = row[column] * decay + step * inputs[at] * b[column];
        outputs[at] = std::inner_product(c, c + state_width, row, d.empty() ? 0.0 : d[head] * inputs[at]);
      }
    }
  }

  int groups;
  int heads;
  int head_width;
  int state_width;
  Floats a;
  Floats d;
};

// The state that a sequence starts with, and a row of inputs for each of its tokens.
struct Sequence {
  Floats state;
  std::vector<Floats> tokens;
};

struct Outcome {
  Floats state;
  Floats outputs;

  bool operator==(const Outcome&) const = default;
};

template <typename Layer>
std::vector<Sequence> random_sequences(const Layer& layer, Dice& dice) {
  std::vector<Sequence> sequences(3);
  for (Sequence& sequence : sequences) {
    sequence.state = random_floats(dice, layer.sizes().state);
    sequence.tokens.resize(dice.between(1, dice.one_in(2) ? 3 : 60));
    for (Floats& inputs : sequence.tokens) {
      inputs = random_floats(dice, layer.sizes().inputs);
      if constexpr (requires { layer.tame(inputs.data()); }) layer.tame(inputs.data());
    }
  }
  return sequences;
}

// Runs the sequences to their ends. The dice choose each step's threads, which sequences it has and in what
// order, how many tokens of each, and where their runs are cut.
template <typename Layer>
std::vector<Outcome> run_in_steps(const CpuKernels& kernels, const Layer& layer,
                                  const std::vector<Sequence>& sequences, Dice& dice) {
  const Sizes sizes = layer.sizes();
  const int count = static_cast<int>(sequences.size());
  Floats states;
  size_t tokens_left = 0;
  for (const Sequence& sequence : sequences) {
    states.insert(states.end(), sequence.state.begin(), sequence.state.end());
    tokens_left += sequence.tokens.size();
  }
  std::vector<Outcome> outcomes(count);
  std::vector<int> done(count);
  while (tokens_left > 0) {
    std::vector<TokenRun> runs;
    Floats inputs;
    int tokens = 0;
    for (int turn = 0, id = dice.between(0, count - 1); turn < count; ++turn, id = (id + 1) % count) {
      const int left = static_cast<int>(sequences[id].tokens.size()) - done[id];
      for (int wanted = std::min(left, dice.between(0, dice.one_in(2) ? 2 : 60)); wanted > 0;) {
        const int length = std::min({wanted, dice.between(1, 40), TokenRun::kMostTokens});
        runs.push_back({.cells = nullptr,
                        .first_token = tokens,
                        .first_position = done[id],
                        .tokens = length,
                        .sequence = id});
        for (int token = 0; token < length; ++token, ++tokens, --wanted, --tokens_left) {
          const Floats& row = sequences[id].tokens[done[id]++];
          inputs.insert(inputs.end(), row.begin(), row.end());
        }
      }
    }
    Floats step_outputs(tokens * sizes.outputs, NAN);
    const Rows<float> outputs{step_outputs.data(), sizes.outputs};
    const int threads = dice.between(1, 3);
    Workspace workspace(kernels, threads);
    workspace.runs = runs;
    run_together(workspace, threads,
                 layer.operation({states.data(), sizes.state}, {inputs.data(), sizes.inputs}, outputs));
    for (const TokenRun& run : runs) {
      Floats& own = outcomes[run.sequence].outputs;
      own.insert(own.end(), outputs[run.first_token], outputs[run.first_token + run.tokens]);
    }
  }
  const Rows<const float> rows{states.data(), sizes.state};
  for (int id = 0; id < count; ++id) outcomes[id].state.assign(rows[id], rows[id + 1]);
  return outcomes;
}

// As a share of the largest expected value.
double largest_error(const Floats& actual, const std::vector<double>& expected) {
  double error = 0;
  double largest = 0;
  for (size_t at = 0; at < expected.size(); ++at) {
    error = std::isnan(actual[at]) ? INFINITY : std::max(error, std::abs(actual[at] - expected[at]));
    largest = std::max(largest, std::abs(expected[at]));
  }
  return error / largest;
}

class Recurrences : public KernelTest {
 protected:
  template <typename Layer>
  static void expect_the_reference_under_any_cut() {
    for (int seed = 0; seed < 12; ++seed) {
      SCOPED_TRACE(seed);
      Dice dice(seed);
      const Layer layer(dice);
      const auto sequences = random_sequences(layer, dice);
      const auto outcomes = run_in_steps(kernels(), layer, sequences, dice);
      EXPECT_TRUE(run_in_steps(kernels(), layer, sequences, dice) == outcomes);
      for (size_t id = 0; id < sequences.size(); ++id) {
        const auto& [first_state, tokens] = sequences[id];
        std::vector<double> state(first_state.begin(), first_state.end());
        std::vector<double> outputs(tokens.size() * layer.sizes().outputs);
        for (size_t token = 0; token < tokens.size(); ++token)
          layer.reference(state.data(), tokens[token].data(), &outputs[token * layer.sizes().outputs]);
        EXPECT_LT(largest_error(outcomes[id].outputs, outputs), 1e-5);
        EXPECT_LT(largest_error(outcomes[id].state, state), 1e-5);
      }
    }
  }

  template <typename Layer>
  static void expect_not_a_number_to_stay_in_its_sequence() {
    Dice dice(1);
    const Layer layer(dice);
    auto sequences = random_sequences(layer, dice);
    const auto clean = run_in_steps(kernels(), layer, sequences, dice);
    std::ranges::fill(sequences[1].tokens.back(), NAN);
    const auto outcomes = run_in_steps(kernels(), layer, sequences, dice);
    EXPECT_TRUE(std::isnan(outcomes[1].outputs.back()));
    EXPECT_TRUE(outcomes[0] == clean[0] && outcomes[2] == clean[2]);
  }
};

TEST_P(Recurrences, AConvolutionMatchesTheReferenceWithTheSameBitsUnderAnyCut) {
  expect_the_reference_under_any_cut<ConvolutionLayer>();
}

TEST_P(Recurrences, ADeltaNetMatchesTheReferenceWithTheSameBitsUnderAnyCut) {
  expect_the_reference_under_any_cut<DeltaNetLayer>();
}

TEST_P(Recurrences, AScanMatchesTheReferenceWithTheSameBitsUnderAnyCut) {
  expect_the_reference_under_any_cut<ScanLayer>();
}

TEST_P(Recurrences, NotANumberReachesItsOwnSequenceAndNoOther) {
  expect_not_a_number_to_stay_in_its_sequence<ConvolutionLayer>();
  expect_not_a_number_to_stay_in_its_sequence<DeltaNetLayer>();
  expect_not_a_number_to_stay_in_its_sequence<ScanLayer>();
}

TEST_P(Recurrences, AStateDecaysToZeroAndNotToDenormalsWhichItsThreadStillHasAfterwards) {
  Dice dice(1);
  const DeltaNetLayer layer(dice);
  const Sizes sizes = layer.sizes();
  Floats state(sizes.state, std::numeric_limits<float>::min());
  Floats inputs(sizes.inputs);
  std::fill_n(&inputs[layer.decays_at()], layer.heads, -1.0F);
  Floats outputs(sizes.outputs);
  const TokenRun run{.cells = nullptr, .first_token = 0, .first_position = 0, .tokens = 1};
  Workspace workspace(kernels(), 1);
  workspace.runs = {&run, 1};
  layer.operation({state.data(), 0}, {inputs.data(), 0}, {outputs.data(), 0}).run(workspace, {0, 1});
  EXPECT_EQ(state, Floats(sizes.state));
  const volatile float least = std::numeric_limits<float>::min();
  EXPECT_GT(least / 2, 0);
}

FOR_EACH_KERNEL_SET(Recurrences);

}  // namespace
}  // namespace plateau
