// Weights that are not quantized, and their layout for products of many tokens.
//
// GGUF stores a matrix row by row. A panel of floats holds 64 rows column by column, so that each lane of a
// vector has its own row, as in cpu/panels.h. Values and sizes stay as they were, so packing is done in
// place.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/panels.h"

namespace plateau {

constexpr int kFloatPanelRows = 64;

enum class FloatType : uint8_t { kF32, kF16, kBf16 };

struct FloatMatrix {
  FloatType type;
  int rows;
  int columns;
  std::byte* data;

  size_t row_bytes() const { return columns * (type == FloatType::kF32 ? sizeof(float) : sizeof(Half)); }
  bool fills_panels() const { return rows % kFloatPanelRows == 0 && columns % kBlockColumns == 0; }

  // Turns GGUF's rows into panels, which they must fill.
  void pack() const;
};

}  // namespace plateau
