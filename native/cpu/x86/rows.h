// The small operations between products. ggml's own take one float at a time.
#pragma once

#include "cpu/x86/float_product.h"

namespace plateau {
namespace {

inline void rms_norm(const float* inputs, const float* weights, int width, float epsilon, float* outputs) {
  const int whole = width / kLanes * kLanes;
  const Floats tail = widen_first(inputs + whole, width - whole);
  Floats squares = tail * tail;
  for (int at = 0; at < whole; at += kLanes)
    squares = multiply_add(widen(inputs + at), widen(inputs + at), squares);
  const float factor = 1 / __builtin_sqrtf(total(squares) / static_cast<float>(width) + epsilon);
  for (int at = 0; at < whole; at += kLanes)
    store(outputs + at, widen(inputs + at) * factor * widen(weights + at));
  for (int at = whole; at < width; ++at) outputs[at] = inputs[at] * factor * weights[at];
}

// `width` is a multiple of 16.
inline void layer_norm(const float* inputs, const float* weights, const float* biases, int width,
                       float epsilon, float* outputs) {
  Floats sums{};
  for (int at = 0; at < width; at += kLanes) sums += widen(inputs + at);
  const float mean = total(sums) / static_cast<float>(width);
  const auto centred = [&](int at) { return widen(inputs + at) - mean; };
  Floats squares{};
  for (int at = 0; at < width; at += kLanes) squares = multiply_add(centred(at), centred(at), squares);
  const float factor = 1 / __builtin_sqrtf(total(squares) / static_cast<float>(width) + epsilon);
  for (int at = 0; at < width; at += kLanes)
    store(outputs + at, multiply_add(centred(at) * factor, widen(weights + at), widen(biases + at)));
}

// `width` is a multiple of 16.
inline void rotate(const float* inputs, const float* cosines, const float* sines, int width, bool neighbours,
                   float* outputs) {
  const auto turn = [&](int at, __m256 own, __m256 partners) {
    store(outputs + at,
          _mm256_fmadd_ps(own, load<__m256>(cosines + at), partners * load<__m256>(sines + at)));
  };
  for (int low = 0, high = width / 2; high < width; low += 8, high += 8) {
    const auto lows = load<__m256>(inputs + low);
    const auto highs = load<__m256>(inputs + high);
    turn(low, lows, neighbours ? _mm256_permute_ps(lows, 0b10'11'00'01) : highs);
    turn(high, highs, neighbours ? _mm256_permute_ps(highs, 0b10'11'00'01) : lows);
  }
}

inline void to_halves(const float* inputs, int width, Half* outputs) {
  for (int at = 0; at < width; at += 8)
    store(outputs + at, _mm256_cvtps_ph(load<__m256>(inputs + at), _MM_FROUND_TO_NEAREST_INT));
}

// x times the sigmoid of u.
inline Floats gated(Floats x, Floats u) {
  const Floats decay = exponential(u < 0 ? u : -u);
  return x * (u < 0 ? decay : splat(1)) / (1.0F + decay);
}

inline Floats silu_of(Floats x) { return gated(x, x); }

// (1 + tanh(u)) / 2 is the sigmoid of 2u.
inline Floats gelu_of(Floats x) {
  return gated(x, x * multiply_add(x * x, splat(0.0713548163F), splat(1.59576912F)));
}

inline void gelu(const float* inputs, int width, float* outputs) {
  const int whole = width / kLanes * kLanes;
  for (int at = 0; at < whole; at += kLanes) store(outputs + at, gelu_of(widen(inputs + at)));
  const Floats tail = gelu_of(widen_first(inputs + whole, width - whole));
  std::memcpy(outputs + whole, &tail, (width - whole) * sizeof(float));
}

}  // namespace
}  // namespace plateau
