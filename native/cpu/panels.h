// Quantized weights, laid out for the matrix kernel.
//
// GGUF stores a matrix row by row, in blocks of 32 weights that share a scale. A panel interleaves the blocks
// of 16 rows, so that each 32-bit lane of a vector holds four weights of its own row. The kernel then gets 16
// results at once, with no sum across lanes. Values and sizes stay as they were, so packing is done in place.
#pragma once

#include <cstddef>
#include <cstdint>

namespace plateau {

// The bits of a 16-bit float.
using Half = uint16_t;

constexpr int kPanelRows = 16;
constexpr int kBlockColumns = 32;
// Four adjacent columns, which share a lane.
constexpr int kQuadColumns = 4;
constexpr int kBlockQuads = kBlockColumns / kQuadColumns;

enum class PanelType : uint8_t { kQ8_0, kQ4_0, kQ4_1 };

// A weight is scale * (code - 128). The offset is there because x86 multiplies unsigned bytes by signed ones.
struct Q8_0Block {
  Half scales[kPanelRows];
  uint8_t codes[kBlockQuads][kPanelRows][kQuadColumns];
};

// A weight is scale * (code - 8). Low nibbles hold the first 16 columns, and high nibbles the rest.
struct Q4_0Block {
  Half scales[kPanelRows];
  uint8_t codes[kBlockQuads / 2][kPanelRows][kQuadColumns];
};

// A weight is scale * code + minimum.
struct Q4_1Block {
  Half scales[kPanelRows];
  Half minimums[kPanelRows];
  uint8_t codes[kBlockQuads / 2][kPanelRows][kQuadColumns];
};

struct PanelMatrix {
  PanelType type;
  // The last panel is whole, even if it has fewer rows.
  int rows;
  int columns;
  std::byte* data;

  int blocks() const { return columns / kBlockColumns; }
  int panels() const { return (rows + kPanelRows - 1) / kPanelRows; }
  size_t panel_bytes() const;
  size_t bytes() const { return panels() * panel_bytes(); }

  // Turns GGUF's rows into panels.
  void pack() const;
  // One row's weights, as for an embedding.
  void read_row(int row, float* weights) const;
};

float to_float(Half half);

}  // namespace plateau
