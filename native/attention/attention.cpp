// The kernel, for x86-64 with AVX2. Visible cells are gathered a block at a time into a running softmax.
#include "attention/attention.h"

#ifdef __x86_64__

#include <immintrin.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "sampler/kernels.h"

#define WITH_AVX2 __attribute__((target("avx2,fma,f16c")))

namespace plateau {
namespace {

constexpr int kLanes = 8;
// With three heads, twelve sums stay in registers.
constexpr int kTile = 4;
constexpr int kBlockCells = 128;
constexpr int kBlockRoom = kBlockCells + HeadGroup::kCellMultiple;
constexpr int kCellsAhead = 8;

using Floats = float __attribute__((vector_size(kLanes * sizeof(float))));

WITH_AVX2 Floats widen(const Half* halves) {
  return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(halves)));
}

// A bit for each of 32 cells, from the sign of its mask.
WITH_AVX2 uint32_t visible_bits(const Half* mask) {
  const auto* vectors = reinterpret_cast<const __m256i*>(mask);
  const __m256i signs = _mm256_packs_epi16(_mm256_loadu_si256(vectors), _mm256_loadu_si256(vectors + 1));
  return ~static_cast<uint32_t>(_mm256_movemask_epi8(_mm256_permute4x64_epi64(signs, 0b11'01'10'00)));
}

WITH_AVX2 __m128 totals(const std::array<Floats, kTile>& sums) {
  const __m256 halves = _mm256_hadd_ps(_mm256_hadd_ps(sums[0], sums[1]), _mm256_hadd_ps(sums[2], sums[3]));
  return _mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1);
}

// Cells lie far apart, where the hardware would not guess the next.
void prefetch(const Half* row, int width) {
  for (int at = 0; at < width; at += 64 / sizeof(Half)) __builtin_prefetch(row + at);
}

template <int kHeads>
class RunningSoftmax {
 public:
  explicit RunningSoftmax(const HeadGroup& group) : group_(group) {}

  WITH_AVX2 void run() {
    std::fill_n(group_.output, kHeads * group_.value_width, 0.0F);
    peaks_.fill(-INFINITY);
    for (int first = 0; first < group_.cells; first += HeadGroup::kCellMultiple) {
      for (uint32_t bits = visible_bits(group_.mask + first); bits != 0; bits &= bits - 1) {
        cells_[count_++] = first + std::countr_zero(bits);
      }
      if (count_ >= kBlockCells) add_block();
    }
    if (count_ > 0) add_block();
    for (int head = 0; head < kHeads; ++head) scale_output(head, sums_[head] > 0 ? 1 / sums_[head] : 0);
  }

 private:
  const Half* key(int index) const { return group_.keys + cells_[index] * group_.key_stride; }
  const Half* value(int index) const { return group_.values + cells_[index] * group_.value_stride; }
  float* output(int head) const { return group_.output + ptrdiff_t{head} * group_.value_width; }

  WITH_AVX2 void add_block() {
    // Repeating the last cell lets every tile be whole.
    std::fill_n(cells_.begin() + count_, kTile + kCellsAhead, cells_[count_ - 1]);
    for (int first = 0; first < count_; first += kTile) score_tile(first);
    for (int head = 0; head < kHeads; ++head) weigh(head);
    for (int column = 0; column < group_.value_width; column += kTile * kLanes) add_values(column);
    count_ = 0;
  }

  WITH_AVX2 void score_tile(int first) {
    std::array<const Half*, kTile> keys;
    for (int cell = 0; cell < kTile; ++cell) {
      keys[cell] = key(first + cell);
      prefetch(key(first + cell + kCellsAhead), group_.key_width);
      prefetch(value(first + cell), group_.value_width);
    }
    std::array<std::array<Floats, kTile>, kHeads> sums{};
    for (int column = 0; column < group_.key_width; column += kLanes) {
      for (int cell = 0; cell < kTile; ++cell) {
        const Floats part = widen(keys[cell] + column);
        for (int head = 0; head < kHeads; ++head) {
          sums[head][cell] += part * _mm256_loadu_ps(group_.queries + head * group_.query_stride + column);
        }
      }
    }
    for (int head = 0; head < kHeads; ++head) _mm_storeu_ps(&weights_[head][first], totals(sums[head]));
  }

  // Turns the block's scores into weights, and brings what came before to the same peak.
  WITH_AVX2 void weigh(int head) {
    float* scores = weights_[head].data();
    const float peak = std::max(peaks_[head], kernels_.max(scores, count_));
    if (peak > peaks_[head] && sums_[head] > 0) {
      const float shrink = std::exp((peaks_[head] - peak) * group_.scale);
      sums_[head] *= shrink;
      scale_output(head, shrink);
    }
    peaks_[head] = peak;
    sums_[head] += kernels_.weigh(scores, count_, {peak, group_.scale, -INFINITY}, scores);
  }

  WITH_AVX2 void add_values(int column) {
    std::array<std::array<Floats, kTile>, kHeads> sums{};
    for (int cell = 0; cell < count_; ++cell) {
      const Half* row = value(cell) + column;
      for (ptrdiff_t vector = 0; vector < kTile; ++vector) {
        const Floats part = widen(row + vector * kLanes);
        for (int head = 0; head < kHeads; ++head) sums[head][vector] += part * weights_[head][cell];
      }
    }
    for (int head = 0; head < kHeads; ++head) {
      for (ptrdiff_t vector = 0; vector < kTile; ++vector) {
        float* target = output(head) + column + vector * kLanes;
        _mm256_storeu_ps(target, _mm256_loadu_ps(target) + sums[head][vector]);
      }
    }
  }

  WITH_AVX2 void scale_output(int head, float factor) {
    for (int column = 0; column < group_.value_width; ++column) output(head)[column] *= factor;
  }

  const HeadGroup group_;
  const Kernels& kernels_ = **supported_kernels();
  int count_ = 0;
  std::array<float, kHeads> peaks_{};
  std::array<float, kHeads> sums_{};
  std::array<int, kBlockRoom + kTile + kCellsAhead> cells_;
  std::array<std::array<float, kBlockRoom>, kHeads> weights_;
};

void attend(const HeadGroup& group) {
  if (group.heads == 1) RunningSoftmax<1>(group).run();
  if (group.heads == 2) RunningSoftmax<2>(group).run();
  if (group.heads == 3) RunningSoftmax<3>(group).run();
}

}  // namespace

// Every CPU with AVX2 has F16C.
Attend supported_attention() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? attend : nullptr;
}

}  // namespace plateau

#else

plateau::Attend plateau::supported_attention() { return nullptr; }

#endif
