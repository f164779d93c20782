// Converts one token's inputs to a product. For quantized weights, they become 8-bit codes.
//
// VNNI adds products of bytes in 32 bits, so a block of 32 inputs simply shares a scale.
//
// Without it, the cheapest product of bytes gives 16-bit sums, and widening one costs as much as a product.
// So eight inputs form a group whose products are added in 16 bits, and their codes are kept small enough for
// that, whatever the weights are:
//   - Two neighbours add up to at most 128. The instruction multiplies them by codes of up to 255, and
//   saturates.
//   - The eight magnitudes add up to at most 255, so with weights of up to 128 the sum fits.
// The instruction that widens a sum also multiplies it, so each group gets a whole-number scale of its own
// for free. That more than repays the smaller codes, since an outlier then coarsens 7 other inputs and
// not 31.
#pragma once

#include "cpu/kernels.h"
#include "cpu/x86/instructions.h"

namespace plateau {
namespace {

// A block's inputs, as four vectors. Each has a quad of the first 16 columns, and then one of the others. A
// group is one pair of lanes in all four.
struct BlockValues {
  __m256 vectors[4];

  BlockValues(const float* inputs, ptrdiff_t block) {
    UNROLLED(ptrdiff_t quad = 0; quad < 4; ++quad) {
      const float* first = inputs + block * kBlockColumns + quad * kQuadColumns;
      vectors[quad] = _mm256_loadu2_m128(first + kBlockColumns / 2, first);
    }
  }
};

inline constexpr float kLeastBound = 1e-25F;

inline __m256 magnitudes(__m256 lanes) { return _mm256_andnot_ps(_mm256_set1_ps(-0.0F), lanes); }
inline __m256 swap_neighbours(__m256 lanes) { return _mm256_permute_ps(lanes, 0b10'11'00'01); }

// As integers, magnitudes keep their order, and NaN is above them all. So it reaches the result.
inline constexpr auto kLarger = [](__m256 a, __m256 b) {
  return _mm256_castsi256_ps(_mm256_max_epu32(_mm256_castps_si256(a), _mm256_castps_si256(b)));
};

// Stores the codes, and returns the sums of the four groups' codes, as two 16-bit halves of each 32-bit lane.
// The lower four lanes all have the first two groups, and the upper four the others.
inline __m256i store_codes(const BlockValues& values, __m256 factors, InputBlock& block) {
  const auto rounded = [&](int index) { return _mm256_cvtps_epi32(values.vectors[index] * factors); };
  // Packing treats the vectors' halves apart, which puts the quads back in order.
  const __m256i packed = _mm256_packs_epi16(_mm256_packs_epi32(rounded(0), rounded(1)),
                                            _mm256_packs_epi32(rounded(2), rounded(3)));
  store(block.codes, packed);
  __m256i sums = _mm256_maddubs_epi16(_mm256_set1_epi8(1), packed);
  sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, 0b10'11'00'01));
  return _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, 0b01'00'11'10));
}

// The total of a vector's first lane and its fifth, which stand for the two halves of a block.
inline int add_halves(__m256i halves) {
  return _mm256_extract_epi32(halves, 0) + _mm256_extract_epi32(halves, 4);
}

inline void store_halves(void* to, __m256i halves) {
  store(to, _mm_cvtsi128_si64(
                _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1))));
}

#if KERNEL_VNNI

inline void convert_inputs(const float* inputs, int blocks, InputBlock* quantized) {
  for (int index = 0; index < blocks; ++index) {
    const BlockValues values(inputs, index);
    __m256 bound = _mm256_set1_ps(kLeastBound);
    UNROLLED(const __m256 vector : values.vectors) bound = kLarger(bound, magnitudes(vector));
    bound = fold_eight(bound, kLarger);

    InputBlock& block = quantized[index];
    const __m256i sums = store_codes(values, 127.0F / bound, block);
    store_halves(block.half_corrections, _mm256_madd_epi16(sums, _mm256_set1_epi16(-kCodeOffset)));
    const int sum = add_halves(_mm256_madd_epi16(sums, _mm256_set1_epi16(1)));
    block.correction = -kCodeOffset * sum;
    block.scale = bound[0] / 127;
    block.sum = block.scale * static_cast<float>(sum);
  }
}

#else

// Four 16-bit sums, each times this, fit 32 bits.
inline constexpr float kMostMultiplier = 16383;

// For each group, the magnitude that may become a code of 127. Rounding then adds up to a half to each code.
inline __m256 group_bounds(const BlockValues& values) {
  __m256 bounds{};
  __m256 totals{};
  UNROLLED(const __m256 vector : values.vectors) {
    bounds = kLarger(bounds, kLarger(magnitudes(vector), magnitudes(vector + swap_neighbours(vector))));
    totals += magnitudes(vector);
  }
  bounds = kLarger(bounds, swap_neighbours(bounds));
  return kLarger(bounds, (totals + swap_neighbours(totals)) * (127.0F / (255 - 4)));
}

inline void convert_inputs(const float* inputs, int blocks, InputBlock* quantized) {
  // The first pass finds the token's scale. It leaves each block's bounds where its codes will go.
  __m256 largest = _mm256_set1_ps(kLeastBound);
  for (int index = 0; index < blocks; ++index) {
    const __m256 bounds = group_bounds({inputs, index});
    store(quantized[index].codes, bounds);
    largest = kLarger(largest, bounds);
  }
  const float unit = fold_eight(largest, kLarger)[0] / kMostMultiplier;
  const float per_unit = 1 / unit;

  for (int index = 0; index < blocks; ++index) {
    InputBlock& block = quantized[index];
    const __m256 wanted = _mm256_ceil_ps(load<__m256>(block.codes) * per_unit);
    const __m256 multipliers =
        _mm256_min_ps(_mm256_max_ps(wanted, _mm256_set1_ps(1)), _mm256_set1_ps(kMostMultiplier));
    const __m256i sums = store_codes({inputs, index}, 127 * per_unit / multipliers, block);
    const __m256i whole = _mm256_shuffle_epi32(_mm256_cvtps_epi32(multipliers), 0b10'00'10'00);
    const __m256i shorts = _mm256_packs_epi32(whole, whole);
    store_halves(block.group_multipliers, shorts);
    store_halves(block.half_corrections, _mm256_mullo_epi16(sums, _mm256_set1_epi16(-kCodeOffset)));
    block.scale = unit / 127;
    block.sum = static_cast<float>(add_halves(_mm256_madd_epi16(sums, shorts)));
  }
}

#endif

inline void convert_inputs(const float* inputs, int blocks, FloatInputs* copied) {
  std::memcpy(copied, inputs, blocks * sizeof(FloatInputs));
}

#if KERNEL_BF16
inline void convert_inputs(const float* inputs, int blocks, BfloatInputs* rounded) {
  for (int block = 0; block < blocks; ++block, inputs += kBlockColumns)
    store(&rounded[block], _mm512_cvtne2ps_pbh(widen(inputs + kLanes), widen(inputs)));
}
#endif

}  // namespace
}  // namespace plateau
