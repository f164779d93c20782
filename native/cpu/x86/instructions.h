// The few instructions in which the x86 sets differ. The kernels are written once, over these.
#pragma once

#include <immintrin.h>

#include "cpu/panels.h"
#include "simd/vector.h"

#ifndef KERNEL_VNNI
#define KERNEL_VNNI 0
#endif
#ifndef KERNEL_BF16
#define KERNEL_BF16 0
#endif

namespace plateau {
namespace {

#if KERNEL_LANES == 16
#define INTRINSIC(name) _mm512_##name
using Register = __m512i;
using HalfRegister = __m256i;
#else
#define INTRINSIC(name) _mm256_##name
using Register = __m256i;
using HalfRegister = __m128i;
#endif

inline constexpr float kLowest = -__FLT_MAX__;

// A loop over the registers of a tile, which would live in memory if it stayed a loop.
#define UNROLLED _Pragma("GCC unroll 16") for
// The same goes for a lambda that stayed a call.
#define INLINED __attribute__((always_inline))

using Unsigneds = uint32_t __attribute__((vector_size(sizeof(Ints))));

inline Floats to_floats(Ints lanes) { return __builtin_convertvector(lanes, Floats); }

// A lane for each value.
inline Ints extend(const uint16_t* values) {
  return reinterpret_cast<Ints>(INTRINSIC(cvtepu16_epi32)(load<HalfRegister>(values)));
}

inline Ints extend(const uint8_t* values) {
  __m128i bytes{};
  std::memcpy(&bytes, values, kLanes);
  return reinterpret_cast<Ints>(INTRINSIC(cvtepu8_epi32)(bytes));
}

// Replaces each byte, which is under 16, with that entry of a table. Each 16 bytes of `tables` are the table.
inline Ints look_up_bytes(Ints tables, Ints indices) {
  return reinterpret_cast<Ints>(
      INTRINSIC(shuffle_epi8)(reinterpret_cast<Register>(tables), reinterpret_cast<Register>(indices)));
}

// The same four bytes in every lane.
inline Ints broadcast(const void* bytes) { return load<int32_t>(bytes) + Ints{}; }

// Unsigned bytes times signed ones, with neighbours added into 16 bits. The sums saturate.
inline Ints multiply_pairs(Ints unsigned_bytes, Ints signed_bytes) {
  return reinterpret_cast<Ints>(INTRINSIC(maddubs_epi16)(reinterpret_cast<Register>(unsigned_bytes),
                                                         reinterpret_cast<Register>(signed_bytes)));
}

// The sums wrap round.
inline Ints add_shorts(Ints a, Ints b) {
  return reinterpret_cast<Ints>(
      INTRINSIC(add_epi16)(reinterpret_cast<Register>(a), reinterpret_cast<Register>(b)));
}

// Signed 16-bit values times others, with neighbours added.
inline Ints multiply_shorts(Ints a, Ints b) {
  return reinterpret_cast<Ints>(
      INTRINSIC(madd_epi16)(reinterpret_cast<Register>(a), reinterpret_cast<Register>(b)));
}

#if KERNEL_VNNI
// Adds to each lane the products of its four unsigned bytes and four signed ones.
inline Ints add_quad_products(Ints sums, Ints unsigned_bytes, Ints signed_bytes) {
  const auto as_register = [](Ints lanes) { return reinterpret_cast<Register>(lanes); };
#if KERNEL_LANES == 16
  return reinterpret_cast<Ints>(
      _mm512_dpbusd_epi32(as_register(sums), as_register(unsigned_bytes), as_register(signed_bytes)));
#else
  return reinterpret_cast<Ints>(
      _mm256_dpbusd_avx_epi32(as_register(sums), as_register(unsigned_bytes), as_register(signed_bytes)));
#endif
}
#endif

#if KERNEL_BF16
// Adds to each lane the products of its two pairs of BF16 values.
inline Floats add_bfloat_products(Floats sums, Ints a, Ints b) {
  return _mm512_dpbf16_ps(sums, reinterpret_cast<__m512bh>(a), reinterpret_cast<__m512bh>(b));
}
#endif

struct Bfloat {
  uint16_t bits;
};

inline Floats widen(const float* values) { return load<Floats>(values); }
inline Floats widen(const Half* values) { return INTRINSIC(cvtph_ps)(load<HalfRegister>(values)); }
inline Floats widen(const Bfloat* values) {
  return reinterpret_cast<Floats>(reinterpret_cast<Unsigneds>(extend(&values->bits)) << 16);
}

// Combines the upper eight lanes with the lower eight, if there are sixteen.
template <typename Combine>
__m256 fold_to_eight(Floats lanes, [[maybe_unused]] Combine combine) {
#if KERNEL_LANES == 16
  return combine(_mm512_extractf32x8_ps(lanes, 0), _mm512_extractf32x8_ps(lanes, 1));
#else
  return lanes;
#endif
}

// Combines all eight lanes, and leaves the result in each.
template <typename Combine>
__m256 fold_eight(__m256 lanes, Combine combine) {
  lanes = combine(lanes, _mm256_permute2f128_ps(lanes, lanes, 1));
  lanes = combine(lanes, _mm256_permute_ps(lanes, 0b01'00'11'10));
  return combine(lanes, _mm256_permute_ps(lanes, 0b10'11'00'01));
}

inline constexpr auto kAdd = [](__m256 a, __m256 b) { return a + b; };
inline constexpr auto kMax = [](__m256 a, __m256 b) { return _mm256_max_ps(a, b); };

inline float total(Floats lanes) { return fold_eight(fold_to_eight(lanes, kAdd), kAdd)[0]; }
inline float peak(Floats lanes) { return fold_eight(fold_to_eight(lanes, kMax), kMax)[0]; }

// The total of each of four vectors, each added up in the same order.
inline __m128 totals(const Floats (&vectors)[4]) {
  const auto eight = [&](int index) { return fold_to_eight(vectors[index], kAdd); };
  const auto add_pairs = [](__m256 a, __m256 b) {
    return _mm256_shuffle_ps(a, b, 0b10'00'10'00) + _mm256_shuffle_ps(a, b, 0b11'01'11'01);
  };
  const __m256 halves = add_pairs(add_pairs(eight(0), eight(1)), add_pairs(eight(2), eight(3)));
  return _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1);
}

// Holds the value in a register. The compiler then cannot reorder a chain of integer sums, which would run it
// out of registers, nor load a value again for each use.
template <typename Vector>
inline void pin([[maybe_unused]] Vector& lanes) {
#ifndef KERNEL_EMULATED
  asm("" : "+v"(lanes));
#endif
}

}  // namespace
}  // namespace plateau
