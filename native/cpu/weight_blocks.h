// GGUF's types of weights, as the blocks of a panel (cpu/panels.h).
//
// Each struct has the fields of GGUF's block, in its order, with one value for each of the panel's rows.
// Arrays of bytes are cut into quads, so that a 32-bit lane of a vector holds four weights of its own row.
// x86/unpack.h says what the fields mean.
#pragma once

#include <cstdint>
#include <tuple>

namespace plateau {

// The bits of a 16-bit float.
using Half = uint16_t;
// Four adjacent bytes of a row.
using Quad = uint32_t;

constexpr int kPanelRows = 16;
// The kernels take this many columns at a time. The super-block of a K-quant has eight such parts.
constexpr int kBlockColumns = 32;
constexpr int kMostParts = 8;
constexpr int kSuperBlockColumns = kMostParts * kBlockColumns;
constexpr int kQuadColumns = 4;
constexpr int kBlockQuads = kBlockColumns / kQuadColumns;

// x86 multiplies unsigned bytes by signed ones, so the kernels hold a signed weight with this added.
constexpr int kCodeOffset = 128;
// An exclusive or with this adds it to each byte.
constexpr Quad kQuadOffsets = kCodeOffset * 0x01010101U;

// With GGUF's numbers.
enum class WeightType : uint8_t {
  kF32 = 0,
  kF16 = 1,
  kQ4_0 = 2,
  kQ4_1 = 3,
  kQ5_0 = 6,
  kQ5_1 = 7,
  kQ8_0 = 8,
  kQ4_K = 12,
  kQ5_K = 13,
  kQ6_K = 14,
  kIq4Nl = 20,
  kIq4Xs = 23,
  kBf16 = 30,
  kMxfp4 = 39,
};

template <typename Value>
using PerRow = Value[kPanelRows];

template <WeightType kWeightType, int kWidth = kBlockColumns>
struct BlockOf {
  static constexpr WeightType kType = kWeightType;
  static constexpr int kColumns = kWidth;
};

struct F32Block : BlockOf<WeightType::kF32> {
  PerRow<float> values[32];
  auto fields() { return std::tie(values); }
};

struct F16Block : BlockOf<WeightType::kF16> {
  PerRow<Half> values[32];
  auto fields() { return std::tie(values); }
};

struct Bf16Block : BlockOf<WeightType::kBf16> {
  PerRow<Quad> pairs[16];
  auto fields() { return std::tie(pairs); }
};

// Packing adds the offset to its codes, so that the kernels can read them in place.
struct Q8_0Block : BlockOf<WeightType::kQ8_0> {
  PerRow<Half> scale;
  PerRow<Quad> codes[8];
  auto fields() { return std::tie(scale, codes); }
};

struct Q4_0Block : BlockOf<WeightType::kQ4_0> {
  PerRow<Half> scale;
  PerRow<Quad> nibbles[4];
  auto fields() { return std::tie(scale, nibbles); }
};

struct Q4_1Block : BlockOf<WeightType::kQ4_1> {
  PerRow<Half> scale, minimum;
  PerRow<Quad> nibbles[4];
  auto fields() { return std::tie(scale, minimum, nibbles); }
};

struct Q5_0Block : BlockOf<WeightType::kQ5_0> {
  PerRow<Half> scale;
  PerRow<Quad> high_bits, nibbles[4];
  auto fields() { return std::tie(scale, high_bits, nibbles); }
};

struct Q5_1Block : BlockOf<WeightType::kQ5_1> {
  PerRow<Half> scale, minimum;
  PerRow<Quad> high_bits, nibbles[4];
  auto fields() { return std::tie(scale, minimum, high_bits, nibbles); }
};

struct Iq4NlBlock : BlockOf<WeightType::kIq4Nl> {
  PerRow<Half> scale;
  PerRow<Quad> nibbles[4];
  auto fields() { return std::tie(scale, nibbles); }
};

struct Mxfp4Block : BlockOf<WeightType::kMxfp4> {
  PerRow<uint8_t> exponent;
  PerRow<Quad> nibbles[4];
  auto fields() { return std::tie(exponent, nibbles); }
};

struct Q4_KBlock : BlockOf<WeightType::kQ4_K, kSuperBlockColumns> {
  PerRow<Half> scale, minimum;
  PerRow<Quad> factors[3], nibbles[32];
  auto fields() { return std::tie(scale, minimum, factors, nibbles); }
};

struct Q5_KBlock : BlockOf<WeightType::kQ5_K, kSuperBlockColumns> {
  PerRow<Half> scale, minimum;
  PerRow<Quad> factors[3], high_bits[8], nibbles[32];
  auto fields() { return std::tie(scale, minimum, factors, high_bits, nibbles); }
};

struct Q6_KBlock : BlockOf<WeightType::kQ6_K, kSuperBlockColumns> {
  PerRow<Quad> nibbles[32], high_bits[16], factors[4];
  PerRow<Half> scale;
  auto fields() { return std::tie(nibbles, high_bits, factors, scale); }
};

struct Iq4XsBlock : BlockOf<WeightType::kIq4Xs, kSuperBlockColumns> {
  PerRow<Half> scale;
  PerRow<uint16_t> factor_high_bits;
  PerRow<Quad> factor_nibbles, nibbles[32];
  auto fields() { return std::tie(scale, factor_high_bits, factor_nibbles, nibbles); }
};

// Calls `visit<Block>()` for each of the blocks above. Always inlined, because the kernels use it (see
// simd/vector.h).
template <typename Visit>
[[gnu::always_inline]] inline void for_each_block_type(Visit visit) {
  [&]<typename... Blocks>(std::tuple<Blocks...>* /*list*/) {
    (visit.template operator()<Blocks>(), ...);
  }(static_cast<std::tuple<F32Block, F16Block, Bf16Block, Q8_0Block, Q4_0Block, Q4_1Block, Q5_0Block,
                           Q5_1Block, Iq4NlBlock, Mxfp4Block, Q4_KBlock, Q5_KBlock, Q6_KBlock, Iq4XsBlock>*>(
      nullptr));
}

// The same for the block of that type, if there is one.
template <typename Visit>
[[gnu::always_inline]] inline void with_block_type(WeightType type, Visit visit) {
  for_each_block_type([&]<typename Block>() {
    if (Block::kType == type) visit.template operator()<Block>();
  });
}

}  // namespace plateau
