// The AVX-512, VNNI and BF16 instructions that the kernels use, made of narrower ones. With this in front,
// every variant's source runs on a CPU that has only AVX2.
#pragma once

#include <immintrin.h>

#include <cstdint>
#include <cstring>

#define KERNEL_EMULATED

namespace plateau::emulated {
namespace {

// A register's lanes.
template <typename Lane, typename Register>
struct Lanes {
  static constexpr int kCount = sizeof(Register) / sizeof(Lane);

  explicit Lanes(const Register& from) { std::memcpy(at, &from, sizeof at); }
  Register whole() const {
    Register result;
    std::memcpy(&result, at, sizeof at);
    return result;
  }

  Lane at[kCount];
};

// These instructions treat the two halves of a register alike.
template <typename Half>
__m512i by_halves(const __m512i& a, const __m512i& b, Half half) {
  using Pair = Lanes<long long __attribute__((vector_size(32))), __m512i>;
  Pair result(a);
  for (int index = 0; index < 2; ++index) result.at[index] = half(result.at[index], Pair(b).at[index]);
  return result.whole();
}

[[gnu::noinline]] inline __m512i maddubs(const __m512i& a, const __m512i& b) {
  return by_halves(a, b, [](__m256i x, __m256i y) { return _mm256_maddubs_epi16(x, y); });
}

[[gnu::noinline]] inline __m512i madd(const __m512i& a, const __m512i& b) {
  return by_halves(a, b, [](__m256i x, __m256i y) { return _mm256_madd_epi16(x, y); });
}

[[gnu::noinline]] inline __m512i add(const __m512i& a, const __m512i& b) {
  return by_halves(a, b, [](__m256i x, __m256i y) { return _mm256_add_epi16(x, y); });
}

[[gnu::noinline]] inline __m512i shuffle(const __m512i& a, const __m512i& b) {
  return by_halves(a, b, [](__m256i x, __m256i y) { return _mm256_shuffle_epi8(x, y); });
}

template <typename Lane, typename Register>
[[gnu::noinline]] __m512i extend(const Register& narrow) {
  const Lanes<Lane, Register> from(narrow);
  Lanes<uint32_t, __m512i> result(__m512i{});
  for (int lane = 0; lane < 16; ++lane) result.at[lane] = from.at[lane];
  return result.whole();
}

// To the nearest BF16, and between two to the even one.
[[gnu::noinline]] inline __m512i cvtne2ps(const __m512& upper, const __m512& lower) {
  Lanes<uint16_t, __m512i> result(__m512i{});
  for (int lane = 0; lane < 32; ++lane) {
    const uint32_t bits = Lanes<uint32_t, __m512>(lane < 16 ? lower : upper).at[lane % 16];
    result.at[lane] = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  }
  return result.whole();
}

[[gnu::noinline]] inline __m512 dpbf16(const __m512& sums, const __m512bh& a, const __m512bh& b) {
  Lanes<float, __m512> result(sums);
  const Lanes<uint16_t, __m512bh> left(a);
  const Lanes<uint16_t, __m512bh> right(b);
  const auto value = [](uint32_t bits) { return __builtin_bit_cast(float, bits << 16); };
  for (int half = 31; half >= 0; --half)
    result.at[half / 2] = __builtin_fmaf(value(left.at[half]), value(right.at[half]), result.at[half / 2]);
  return result.whole();
}

[[gnu::noinline]] inline __m512 cvtph(const __m256i& halves) {
  const Lanes<uint16_t, __m256i> from(halves);
  Lanes<float, __m512> result(__m512{});
  for (int lane = 0; lane < 16; ++lane) result.at[lane] = _cvtsh_ss(from.at[lane]);
  return result.whole();
}

[[gnu::noinline]] inline __m256 extract(const __m512& lanes, int half) {
  return Lanes<float __attribute__((vector_size(32))), __m512>(lanes).at[half];
}

template <typename Register>
[[gnu::noinline]] Register dpbusd(const Register& sums, const Register& a, const Register& b) {
  Lanes<int32_t, Register> result(sums);
  const Lanes<uint8_t, Register> left(a);
  const Lanes<int8_t, Register> right(b);
  for (int byte = 0; byte < left.kCount; ++byte) result.at[byte / 4] += left.at[byte] * right.at[byte];
  return result.whole();
}

}  // namespace
}  // namespace plateau::emulated

#undef _mm512_cvtph_ps
#undef _mm512_extractf32x8_ps
#undef _mm256_dpbusd_avx_epi32
#define _mm512_maddubs_epi16 emulated::maddubs
#define _mm512_madd_epi16 emulated::madd
#define _mm512_add_epi16 emulated::add
#define _mm512_shuffle_epi8 emulated::shuffle
#define _mm512_cvtepu8_epi32 emulated::extend<uint8_t>
#define _mm512_cvtepu16_epi32 emulated::extend<uint16_t>
#define _mm512_cvtne2ps_pbh emulated::cvtne2ps
#define _mm512_dpbf16_ps emulated::dpbf16
#define _mm512_cvtph_ps emulated::cvtph
#define _mm512_extractf32x8_ps emulated::extract
#define _mm512_dpbusd_epi32 emulated::dpbusd
#define _mm256_dpbusd_avx_epi32 emulated::dpbusd
