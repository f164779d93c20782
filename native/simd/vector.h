// Vectors of KERNEL_LANES floats, for files that are compiled once for each instruction set.
//
// Such a file must call no inline function that other files share, those of the standard library included:
// the linker could keep its copy, for callers on a CPU that cannot run it. Hence the unnamed namespace.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace plateau {
namespace {

inline constexpr int kLanes = KERNEL_LANES;
inline constexpr float kInfinity = __builtin_inff();

using Floats = float __attribute__((vector_size(kLanes * sizeof(float))));
using Ints = int32_t __attribute__((vector_size(kLanes * sizeof(float))));

template <typename T>
inline T least(T a, T b) {
  return b < a ? b : a;
}

template <typename T>
inline T greatest(T a, T b) {
  return b > a ? b : a;
}

template <typename Vector>
inline Vector load(const void* from) {
  Vector lanes;
  std::memcpy(&lanes, from, sizeof lanes);
  return lanes;
}

template <typename Vector>
inline void store(void* to, Vector lanes) {
  std::memcpy(to, &lanes, sizeof lanes);
}

inline Floats splat(float value) { return value - Floats{}; }

// a * b + c. The compiler may not fuse these by itself, since it could choose differently in two copies of
// one loop, and a token's result would then depend on which copy it met.
inline Floats multiply_add(Floats a, Floats b, Floats c) {
#if KERNEL_LANES == 16 && defined(__AVX512F__)
  return _mm512_fmadd_ps(a, b, c);
#elif KERNEL_LANES == 8 && defined(__FMA__)
  return _mm256_fmadd_ps(a, b, c);
#elif defined(__FP_FAST_FMAF)
  for (int lane = 0; lane < kLanes; ++lane) c[lane] = __builtin_fmaf(a[lane], b[lane], c[lane]);
  return c;
#else
  return a * b + c;
#endif
}

// For x up to 0: e^x = 2^n * e^r, with r small enough for a short series. The error is under 3e-7, and from
// -87 down the result is 0.
inline Floats exponential(Floats x) {
  constexpr float kRounder = 0x1.8p23F;  // Adding it leaves a whole number in the low bits.
  const Floats shifted = multiply_add(x, splat(1.44269504F), splat(kRounder));
  const Floats n = shifted - kRounder;
  const Floats coarse = multiply_add(n, splat(-0.693359375F), x);  // ln 2, in two parts.
  const Floats r = multiply_add(n, splat(2.12194440e-4F), coarse);
  constexpr float kTerms[] = {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};
  Floats series = splat(1.0F / 720);
#pragma GCC unroll 8
  for (const float term : kTerms) series = multiply_add(series, r, splat(term));
  const auto power = reinterpret_cast<Floats>(((reinterpret_cast<Ints>(shifted) + 127) & 0xFF) << 23);
  return x < -87.0F ? Floats{} : series * power;
}

}  // namespace
}  // namespace plateau
