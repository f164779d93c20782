// The short causal convolution. Weights and states keep a channel's taps together, and the arithmetic wants a
// tap's channels together, so both are transposed on the way.
#pragma once

#include "cpu/x86/rows.h"

namespace plateau {
namespace {

using ChannelRow = float[ConvolutionTask::kMostChannels];

// With a constant `kTaps`, the compiler makes this a few permutations for each vector.
template <int kTaps>
void split_taps(const float* together, int channels, ChannelRow (&apart)[kTaps]) {
  for (int channel = 0; channel < channels; ++channel) {
    UNROLLED(int tap = 0; tap < kTaps; ++tap) apart[tap][channel] = together[channel * kTaps + tap];
  }
}

template <int kTaps>
void join_taps(const float* const* apart, int channels, float* __restrict together) {
  for (int channel = 0; channel < channels; ++channel) {
    UNROLLED(int tap = 0; tap < kTaps; ++tap) together[channel * kTaps + tap] = apart[tap][channel];
  }
}

template <int kTaps>
void convolve_taps(const ConvolutionTask task) {
  constexpr int kPast = kTaps - 1;
  alignas(64) ChannelRow weights[kTaps];
  alignas(64) ChannelRow past[kPast];
  split_taps(task.weights, task.channels, weights);
  split_taps(task.state, task.channels, past);
  // The inputs that the state remembers, and then those of the run.
  const float* inputs[kPast + TokenRun::kMostTokens];
  for (int at = 0; at < kPast + task.tokens; ++at)
    inputs[at] = at < kPast ? past[at] : task.inputs[at - kPast];

  for (int token = 0; token < task.tokens; ++token) {
    for (int at = 0; at < task.channels; at += kLanes) {
      Floats sum = task.biases != nullptr ? widen(task.biases + at) : Floats{};
      UNROLLED(int tap = 0; tap < kTaps; ++tap) {
        sum = multiply_add(widen(inputs[token + tap] + at), widen(weights[tap] + at), sum);
      }
      store(task.outputs[token] + at, task.silu ? silu_of(sum) : sum);
    }
  }
  join_taps<kPast>(inputs + task.tokens, task.channels, task.state);
}

inline void convolve(const ConvolutionTask& task) {
  if (task.taps == 2) convolve_taps<2>(task);
  if (task.taps == 3) convolve_taps<3>(task);
  if (task.taps == 4) convolve_taps<4>(task);
}

}  // namespace
}  // namespace plateau
