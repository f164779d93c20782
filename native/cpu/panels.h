// Weights, laid out for the matrix kernel.
//
// GGUF stores a matrix row by row, in blocks of weights that share a scale. A panel interleaves the blocks of
// 16 rows, so that each lane of a vector has its own row. The kernel then gets 16 results at once, with no
// sum across lanes. Values and sizes stay as they were, so packing is done in place.
#pragma once

#include <cstddef>

#include "cpu/weight_blocks.h"

namespace plateau {

bool is_float(WeightType type);
// Whether rows of that type and width can be packed.
bool suits_panels(WeightType type, int64_t columns);

struct PanelMatrix {
  WeightType type;
  // The last panel is whole, even if it has fewer rows.
  int rows;
  int columns;
  std::byte* data;

  int panels() const { return (rows + kPanelRows - 1) / kPanelRows; }
  size_t panel_bytes() const;
  size_t bytes() const { return panels() * panel_bytes(); }

  // Turns GGUF's rows into panels.
  void pack() const;
};

}  // namespace plateau
