#include "cpu/panels.h"

#include <algorithm>
#include <cstring>
#include <type_traits>
#include <vector>

namespace plateau {
namespace {

// Fills one field of a panel's block from the same field of 16 rows, and moves `from` past it.
template <typename Field>
void gather(Field& field, const std::byte*& from, size_t row_bytes) {
  if constexpr (std::rank_v < Field >> 1) {
    for (auto& element : field) gather(element, from, row_bytes);
  } else {
    for (int row = 0; row < kPanelRows; ++row)
      std::memcpy(&field[row], from + row * row_bytes, sizeof field[0]);
    from += sizeof field[0];
  }
}

template <typename Block>
void pack_panel(const std::byte* rows, size_t row_bytes, int columns, Block* blocks) {
  for (Block* block = blocks; block < blocks + columns / Block::kColumns; ++block) {
    std::apply([&](auto&... fields) { (gather(fields, rows, row_bytes), ...); }, block->fields());
    if constexpr (Block::kType == WeightType::kQ8_0) {
      for (PerRow<Quad>& quads : block->codes) {
        for (Quad& quad : quads) quad ^= kQuadOffsets;
      }
    }
  }
}

}  // namespace

bool is_float(WeightType type) {
  return type == WeightType::kF32 || type == WeightType::kF16 || type == WeightType::kBf16;
}

bool suits_panels(WeightType type, int64_t columns) {
  bool suits = false;
  with_block_type(type, [&]<typename Block>() { suits = columns % Block::kColumns == 0; });
  return suits;
}

size_t PanelMatrix::panel_bytes() const {
  size_t bytes = 0;
  with_block_type(type, [&]<typename Block>() { bytes = columns / Block::kColumns * sizeof(Block); });
  return bytes;
}

void PanelMatrix::pack() const {
  const size_t row_bytes = panel_bytes() / kPanelRows;
  // Rows are often a power of two apart, and all 16 would then compete for one set of the cache.
  const size_t copy_stride = row_bytes + 64;
  std::vector<std::byte> copy(kPanelRows * copy_stride);
  for (int first = 0; first < rows; first += kPanelRows) {
    std::byte* panel = data + first * row_bytes;
    if (rows - first < kPanelRows) std::ranges::fill(copy, std::byte{});
    for (int row = 0; row < std::min(kPanelRows, rows - first); ++row)
      std::copy_n(panel + row * row_bytes, row_bytes, &copy[row * copy_stride]);
    with_block_type(type, [&]<typename Block>() {
      pack_panel(copy.data(), copy_stride, columns, reinterpret_cast<Block*>(panel));
    });
  }
}

}  // namespace plateau
