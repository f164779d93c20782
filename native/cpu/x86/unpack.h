// Turns each type of weights into one of the few forms that tiles multiply by (tiles.h).
//
// `unpack(block, row, part)` gives 32 columns of the vector of rows that starts at `row`. `part` is which 32,
// in a block that has more. Values stay exactly what GGUF defines them to be. Types that need next to no work
// give a view, which reads the panel in place.
#pragma once

#include <type_traits>

#include "cpu/x86/instructions.h"

namespace plateau {
namespace {

// A weight is scale * (code - kCodeOffset). Narrower codes move to the top of their byte, so that the one
// offset serves them all.
struct SignedCodes {
  Ints quads[kBlockQuads];
  Floats scale;
};

// The same, with a scale for each 16 columns.
struct SignedCodeHalves {
  Ints quads[kBlockQuads];
  Floats scales[2];
};

// A weight is scale * code + minimum.
struct CodesWithMinimum {
  Ints quads[kBlockQuads];
  Floats scale;
  Floats minimum;
};

// Each vector of a field, for the rows from `row` on.
struct QuadsView {
  const PerRow<Quad>* field;
  int row;

  Ints operator[](int index) const { return load<Ints>(field[index] + row); }
};

struct SignedCodesView {
  QuadsView quads;
  Floats scale;
};

template <typename Block>
struct FloatsView {
  const Block& block;
  int row;

  Floats column(int index) const {
    if constexpr (Block::kType == WeightType::kBf16) {
      const auto pairs = load<Unsigneds>(block.pairs[index / 2] + row);
      return reinterpret_cast<Floats>(index % 2 == 0 ? pairs << 16 : pairs & 0xFFFF0000U);
    } else {
      return widen(block.values[index] + row);
    }
  }
};

// For a CPU that multiplies pairs of BF16 values as they are.
struct BfloatPairsView : FloatsView<Bf16Block> {
  Ints pair(int index) const { return load<Ints>(block.pairs[index] + row); }
};

template <typename Form>
constexpr bool kHasCodes = requires(Form form) {
  form.quads;
};
template <typename Form>
constexpr bool kHasHalves = std::is_same_v<Form, SignedCodeHalves>;
template <typename Form>
constexpr bool kHasMinimum = std::is_same_v<Form, CodesWithMinimum>;
template <typename Form>
constexpr bool kIsView = !kHasCodes<Form> || std::is_same_v<Form, SignedCodesView>;

// In each byte, moves `count` bits from bit `from` to bit `to`, and clears the others.
inline Ints move_bits(Ints bytes, int count, int from, int to) {
  const auto mask = static_cast<int32_t>((((1U << count) - 1) << to) * 0x01010101U);
  const auto bits = reinterpret_cast<Unsigneds>(bytes);
  return reinterpret_cast<Ints>(from > to ? bits >> (from - to) : bits << (to - from)) & mask;
}

// One run of bits of each lane, as a number.
inline Ints bit_field(Ints lanes, int from, int count) { return (lanes >> from) & ((1 << count) - 1); }

inline Ints lanes_of(const PerRow<Quad>& field, int row) { return load<Ints>(field + row); }

template <typename Form, typename QuadAt>
[[gnu::always_inline]] inline Form with_quads(Form form, QuadAt quad_at) {
  UNROLLED(int quad = 0; quad < kBlockQuads; ++quad) form.quads[quad] = quad_at(quad);
  return form;
}

// Of four quads, the low nibbles are the first 16 columns and the high nibbles the rest.
inline Ints nibbles_at(const PerRow<Quad>* nibbles, int row, int quad, int to) {
  return move_bits(lanes_of(nibbles[quad % 4], row), 4, quad / 4 * 4, to);
}

// Bit N of `high_bits` is the fifth of column N. The product spreads four of them over a quad's bytes.
template <typename Block>
Ints five_bits_at(const Block& block, int row, int quad, int to) {
  const auto four = reinterpret_cast<Unsigneds>(bit_field(lanes_of(block.high_bits, row), 4 * quad, 4));
  const auto spread = reinterpret_cast<Ints>(four * (0x00204081U << (to + 4)));
  return nibbles_at(block.nibbles, row, quad, to) | move_bits(spread, 1, to + 4, to + 4);
}

// Nibbles that are indices into a table of 16 signed values.
inline Ints table_codes_at(const int8_t (&table)[16], const PerRow<Quad>* nibbles, int row, int quad) {
  Ints tables{};
  UNROLLED(int lane = 0; lane < kLanes; ++lane) tables[lane] = load<int32_t>(table + lane % 4 * 4);
  return look_up_bytes(tables ^ static_cast<int32_t>(kQuadOffsets), nibbles_at(nibbles, row, quad, 0));
}

inline FloatsView<F32Block> unpack(const F32Block& block, int row, int /*part*/) { return {block, row}; }
inline FloatsView<F16Block> unpack(const F16Block& block, int row, int /*part*/) { return {block, row}; }

#if KERNEL_BF16
inline BfloatPairsView unpack(const Bf16Block& block, int row, int /*part*/) { return {{block, row}}; }
#else
inline FloatsView<Bf16Block> unpack(const Bf16Block& block, int row, int /*part*/) { return {block, row}; }
#endif

inline SignedCodesView unpack(const Q8_0Block& block, int row, int /*part*/) {
  return {{block.codes, row}, widen(block.scale + row)};
}

inline SignedCodes unpack(const Q4_0Block& block, int row, int /*part*/) {
  return with_quads(SignedCodes{{}, widen(block.scale + row) / 16},
                    [&](int quad) { return nibbles_at(block.nibbles, row, quad, 4); });
}

inline CodesWithMinimum unpack(const Q4_1Block& block, int row, int /*part*/) {
  return with_quads(CodesWithMinimum{{}, widen(block.scale + row), widen(block.minimum + row)},
                    [&](int quad) { return nibbles_at(block.nibbles, row, quad, 0); });
}

inline SignedCodes unpack(const Q5_0Block& block, int row, int /*part*/) {
  return with_quads(SignedCodes{{}, widen(block.scale + row) / 8},
                    [&](int quad) { return five_bits_at(block, row, quad, 3); });
}

inline CodesWithMinimum unpack(const Q5_1Block& block, int row, int /*part*/) {
  return with_quads(CodesWithMinimum{{}, widen(block.scale + row), widen(block.minimum + row)},
                    [&](int quad) { return five_bits_at(block, row, quad, 0); });
}

inline constexpr int8_t kIq4Values[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                          1,    13,   25,  38,  53,  69,  89,  113};

inline SignedCodes unpack(const Iq4NlBlock& block, int row, int /*part*/) {
  return with_quads(SignedCodes{{}, widen(block.scale + row)},
                    [&](int quad) { return table_codes_at(kIq4Values, block.nibbles, row, quad); });
}

// Each part's scale is the block's times a 6-bit factor, less 32.
inline SignedCodes unpack(const Iq4XsBlock& block, int row, int part) {
  const Ints factor = bit_field(lanes_of(block.factor_nibbles, row), 4 * part, 4) |
                      bit_field(extend(block.factor_high_bits + row), 2 * part, 2) << 4;
  return with_quads(SignedCodes{{}, widen(block.scale + row) * to_floats(factor - 32)}, [&](int quad) {
    return table_codes_at(kIq4Values, &block.nibbles[4 * part], row, quad);
  });
}

// The values of a 4-bit float, doubled to make them whole. The scale is therefore 2^(exponent - 128).
inline SignedCodes unpack(const Mxfp4Block& block, int row, int /*part*/) {
  static constexpr int8_t kDoubled[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  const Ints exponent = extend(block.exponent + row);
  const Ints subnormal = (exponent + 1) << 21;
  return with_quads(
      SignedCodes{{}, reinterpret_cast<Floats>(exponent < 2 ? subnormal : (exponent - 1) << 23)},
      [&](int quad) { return table_codes_at(kDoubled, block.nibbles, row, quad); });
}

// Each part of Q4_K and Q5_K has a 6-bit factor for the scale (`which` is 0) and one for the minimum (1).
// Those of the first four parts are the low bits of a byte. The others have a nibble of the last quad, under
// the two bits that those bytes have left.
inline Floats k_factor(const PerRow<Quad> (&factors)[3], int row, int part, int which) {
  const Ints bytes = lanes_of(factors[which], row);
  const int byte = 8 * (part % 4);
  if (part < 4) return to_floats(bit_field(bytes, byte, 6));
  return to_floats(bit_field(lanes_of(factors[2], row), byte + 4 * which, 4) | bit_field(bytes, byte + 6, 2)
                                                                                   << 4);
}

// Two parts share eight quads, as their low nibbles and their high ones.
template <typename Block>
[[gnu::always_inline]] inline CodesWithMinimum unpack_k_nibbles(const Block& block, int row, int part) {
  const Floats scale = widen(block.scale + row) * k_factor(block.factors, row, part, 0);
  const Floats minimum = -widen(block.minimum + row) * k_factor(block.factors, row, part, 1);
  return with_quads(CodesWithMinimum{{}, scale, minimum}, [&](int quad) {
    return move_bits(lanes_of(block.nibbles[part / 2 * 8 + quad], row), 4, part % 2 * 4, 0);
  });
}

inline CodesWithMinimum unpack(const Q4_KBlock& block, int row, int part) {
  return unpack_k_nibbles(block, row, part);
}

inline CodesWithMinimum unpack(const Q5_KBlock& block, int row, int part) {
  const CodesWithMinimum low = unpack_k_nibbles(block, row, part);
  return with_quads(low, [&](int quad) {
    return low.quads[quad] | move_bits(lanes_of(block.high_bits[quad], row), 1, part, 4);
  });
}

// Four parts share 16 quads of nibbles and eight of high bits. Each 16 columns have a signed byte as a
// factor.
inline SignedCodeHalves unpack(const Q6_KBlock& block, int row, int part) {
  const auto scale = [&](int half) {
    const auto bytes = load<Unsigneds>(block.factors[part / 2] + row);
    const Ints factor = reinterpret_cast<Ints>(bytes << (24 - 8 * (part % 2 * 2 + half))) >> 24;
    return widen(block.scale + row) / 4 * to_floats(factor);
  };
  return with_quads(SignedCodeHalves{{}, {scale(0), scale(1)}}, [&](int quad) {
    const Ints nibbles = lanes_of(block.nibbles[part / 4 * 16 + part % 2 * 8 + quad], row);
    const Ints high_bits = lanes_of(block.high_bits[part / 4 * 8 + quad], row);
    return move_bits(nibbles, 4, part % 4 / 2 * 4, 2) | move_bits(high_bits, 2, part % 4 * 2, 6);
  });
}

// The value of one weight.
template <typename Form>
float weight_at(const Form& form, int lane, int column) {
  if constexpr (kHasCodes<Form>) {
    const int code = form.quads[column / kQuadColumns][lane] >> (column % kQuadColumns * 8) & 0xFF;
    if constexpr (kHasMinimum<Form>)
      return form.scale[lane] * static_cast<float>(code) + form.minimum[lane];
    else if constexpr (kHasHalves<Form>)
      return form.scales[column / 16][lane] * static_cast<float>(code - kCodeOffset);
    else
      return form.scale[lane] * static_cast<float>(code - kCodeOffset);
  } else {
    return form.column(column)[lane];
  }
}

}  // namespace
}  // namespace plateau
