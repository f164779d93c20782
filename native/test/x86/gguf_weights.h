// Random weights of each type in GGUF's layout, with the values that the format gives them, one at a time.
#pragma once

#include <immintrin.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "cpu/panels.h"
#include "test/dice.h"

namespace plateau {

[[gnu::target("f16c")]] inline Half to_half(float value) {
  return _cvtss_sh(value, _MM_FROUND_TO_NEAREST_INT);
}
[[gnu::target("f16c")]] inline float to_float(Half half) { return _cvtsh_ss(half); }

// One block of one row.
struct GgufBlock {
  const uint8_t* bytes;

  template <typename Value>
  Value read(int at) const {
    Value value;
    std::memcpy(&value, bytes + at, sizeof value);
    return value;
  }

  double half(int at) const { return to_float(read<Half>(at)); }
  int bits(int at, int from, int count) const { return bytes[at] >> from & ((1 << count) - 1); }
  // Of 32 columns in 16 bytes.
  int nibble(int at, int column) const { return bits(at + column % 16, column / 16 * 4, 4); }
  int five_bits(int at, int column) const {
    return nibble(at + 4, column) | bits(at + column / 8, column % 8, 1) << 4;
  }

  // Q4_K and Q5_K: 0 to 7 are the factors of the scales, and 8 to 15 those of the minimums.
  int k_factor(int index) const {
    const int at = 4 + index / 8 * 4 + index % 4;
    return index % 8 < 4 ? bits(at, 0, 6) : bits(12 + index % 4, index / 8 * 4, 4) | bits(at, 6, 2) << 4;
  }

  double k_weight(int nibbles_at, int column, int fifth_bit) const {
    const int code = bits(nibbles_at + column / 64 * 32 + column % 32, column / 32 % 2 * 4, 4) | fifth_bit
                                                                                                     << 4;
    return half(0) * k_factor(column / 32) * code - half(2) * k_factor(8 + column / 32);
  }
};

struct GgufFormat {
  WeightType type;
  int columns;
  int bytes;
  // Where its 16-bit scales are.
  std::vector<int> halves;
  double (*weight)(GgufBlock block, int column);
};

inline const std::vector<GgufFormat>& gguf_formats() {
  using enum WeightType;
  static constexpr double kIq4[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
  static constexpr double kFp4[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6};
  static const std::vector<GgufFormat> formats{
      {kF32, 1, 4, {}, [](GgufBlock b, int) -> double { return b.read<float>(0); }},
      {kF16, 1, 2, {0}, [](GgufBlock b, int) { return b.half(0); }},
      {kBf16,
       1,
       2,
       {},
       [](GgufBlock b, int) -> double { return std::bit_cast<float>(b.read<uint16_t>(0) << 16); }},
      {kQ8_0, 32, 34, {0}, [](GgufBlock b, int c) { return b.half(0) * b.read<int8_t>(2 + c); }},
      {kQ4_0, 32, 18, {0}, [](GgufBlock b, int c) { return b.half(0) * (b.nibble(2, c) - 8); }},
      {kQ4_1, 32, 20, {0, 2}, [](GgufBlock b, int c) { return b.half(0) * b.nibble(4, c) + b.half(2); }},
      {kQ5_0, 32, 22, {0}, [](GgufBlock b, int c) { return b.half(0) * (b.five_bits(2, c) - 16); }},
      {kQ5_1, 32, 24, {0, 2}, [](GgufBlock b, int c) { return b.half(0) * b.five_bits(4, c) + b.half(2); }},
      {kIq4Nl, 32, 18, {0}, [](GgufBlock b, int c) { return b.half(0) * kIq4[b.nibble(2, c)]; }},
      {kMxfp4,
       32,
       17,
       {},
       [](GgufBlock b, int c) { return std::ldexp(kFp4[b.nibble(1, c)], b.bytes[0] - 127); }},
      {kQ4_K, 256, 144, {0, 2}, [](GgufBlock b, int c) { return b.k_weight(16, c, 0); }},
      {kQ5_K,
       256,
       176,
       {0, 2},
       [](GgufBlock b, int c) { return b.k_weight(48, c, b.bits(16 + c % 32, c / 32, 1)); }},
      {kQ6_K,
       256,
       210,
       {208},
       [](GgufBlock b, int c) {
         const int low = b.bits(c / 128 * 64 + c % 64, c / 64 % 2 * 4, 4);
         const int high = b.bits(128 + c / 128 * 32 + c % 32, c / 32 % 4 * 2, 2);
         return b.half(208) * b.read<int8_t>(192 + c / 16) * ((low | high << 4) - 32);
       }},
      {kIq4Xs,
       256,
       136,
       {0},
       [](GgufBlock b, int c) {
         const int factor = b.bits(4 + c / 64, c / 32 % 2 * 4, 4) | b.bits(2 + c / 128, c / 32 % 4 * 2, 2)
                                                                        << 4;
         return b.half(0) * (factor - 32) * kIq4[b.nibble(8 + c / 32 * 16, c % 32)];
       }},
  };
  return formats;
}

struct GgufWeights {
  GgufWeights(Dice& dice, const GgufFormat& format, int rows, int columns)
      : matrix{format.type, rows, columns, nullptr} {
    // One byte everywhere makes the largest sums.
    const std::vector<int> extremes{0x00, 0x7F, 0x80, 0xFF};
    const int extreme = dice.one_in(3) ? extremes[dice.between(0, 3)] : -1;
    std::vector<uint8_t> block(format.bytes);
    for (int count = 0; count < rows * columns / format.columns; ++count) {
      for (uint8_t& byte : block) byte = extreme >= 0 ? extreme : dice.between(0, 255);
      set_floats(dice, format, block.data());
      bytes.insert(bytes.end(), block.begin(), block.end());
      for (int column = 0; column < format.columns; ++column)
        values.push_back(format.weight({block.data()}, column));
    }
    matrix.data = reinterpret_cast<std::byte*>(bytes.data());
  }

  void pack() {
    bytes.resize(matrix.bytes(), 0xFF);
    matrix.data = reinterpret_cast<std::byte*>(bytes.data());
    matrix.pack();
  }

  PanelMatrix matrix;
  std::vector<uint8_t> bytes;
  std::vector<double> values;

 private:
  // Random bytes would make NaNs. Some of these are subnormal.
  static void set_floats(Dice& dice, const GgufFormat& format, uint8_t* block) {
    const auto scale = [&] { return dice.real(-1, 1) * (dice.one_in(8) ? 1e-6F : 0.05F); };
    const auto write = [&](int at, auto value) { std::memcpy(block + at, &value, sizeof value); };
    for (const int at : format.halves) write(at, to_half(scale()));
    if (format.type == WeightType::kF32) write(0, scale());
    if (format.type == WeightType::kBf16)
      write(0, static_cast<uint16_t>(std::bit_cast<uint32_t>(scale()) >> 16));
    if (format.type == WeightType::kMxfp4)
      block[0] = dice.one_in(8) ? dice.between(0, 2) : dice.between(110, 128);
  }
};

}  // namespace plateau
