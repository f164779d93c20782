#include "cpu/panels.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <type_traits>
#include <vector>

namespace plateau {
namespace {

constexpr uint8_t kQ8Offset = 128;

// Calls `visit` with a null pointer to the type's block.
template <typename Visit>
auto with_block_type(PanelType type, Visit visit) {
  if (type == PanelType::kQ8_0) return visit(static_cast<Q8_0Block*>(nullptr));
  if (type == PanelType::kQ4_0) return visit(static_cast<Q4_0Block*>(nullptr));
  return visit(static_cast<Q4_1Block*>(nullptr));
}

// A block of GGUF is its scale, its minimum if it has one, and its codes.
template <typename Block>
void pack_row_block(const std::byte* from, Block& block, int row) {
  const auto take = [&](auto& field) {
    std::memcpy(&field, from, sizeof field);
    from += sizeof field;
  };
  take(block.scales[row]);
  if constexpr (std::is_same_v<Block, Q4_1Block>) take(block.minimums[row]);
  for (auto& quad : block.codes) {
    uint32_t codes = 0;
    take(codes);
    if constexpr (std::is_same_v<Block, Q8_0Block>) codes ^= kQ8Offset * 0x01010101U;
    std::memcpy(quad[row], &codes, sizeof codes);
  }
}

template <typename Block>
void read_row_block(const Block& block, int row, float* weights) {
  const float scale = to_float(block.scales[row]);
  for (int column = 0; column < kBlockColumns; ++column) {
    const int code = block.codes[column / kQuadColumns % std::size(block.codes)][row][column % kQuadColumns];
    const int nibble = column < kBlockColumns / 2 ? code & 0xF : code >> 4;
    if constexpr (std::is_same_v<Block, Q8_0Block>)
      weights[column] = scale * static_cast<float>(code - kQ8Offset);
    if constexpr (std::is_same_v<Block, Q4_0Block>) weights[column] = scale * static_cast<float>(nibble - 8);
    if constexpr (std::is_same_v<Block, Q4_1Block>)
      weights[column] = scale * static_cast<float>(nibble) + to_float(block.minimums[row]);
  }
}

}  // namespace

// The bits move to a float's places, and one multiplication corrects the exponent, of subnormals too.
float to_float(Half half) {
  const uint32_t sign = (half & 0x8000U) << 16;
  const uint32_t magnitude = (half & 0x7FFFU) << 13;
  const bool is_finite = (half & 0x7C00U) != 0x7C00U;
  return is_finite ? std::bit_cast<float>(sign | magnitude) * 0x1p112F
                   : std::bit_cast<float>(sign | magnitude | 0x7F800000U);
}

size_t PanelMatrix::panel_bytes() const {
  return blocks() * with_block_type(type, []<typename Block>(Block*) { return sizeof(Block); });
}

void PanelMatrix::pack() const {
  std::vector<std::byte> copy(panel_bytes());
  with_block_type(type, [&]<typename Block>(Block*) {
    constexpr size_t kRowBlockBytes = sizeof(Block) / kPanelRows;
    for (int panel = 0; panel < panels(); ++panel) {
      std::byte* start = data + panel * copy.size();
      const size_t used_bytes = std::min(kPanelRows, rows - panel * kPanelRows) * blocks() * kRowBlockBytes;
      std::fill(std::copy_n(start, used_bytes, copy.begin()), copy.end(), std::byte{});
      for (int row = 0; row < kPanelRows; ++row) {
        for (int block = 0; block < blocks(); ++block) {
          pack_row_block(&copy[(row * blocks() + block) * kRowBlockBytes],
                         reinterpret_cast<Block*>(start)[block], row);
        }
      }
    }
  });
}

void PanelMatrix::read_row(int row, float* weights) const {
  with_block_type(type, [&]<typename Block>(Block*) {
    const auto* panel = reinterpret_cast<const Block*>(data + row / kPanelRows * panel_bytes());
    for (int block = 0; block < blocks(); ++block)
      read_row_block(panel[block], row % kPanelRows, weights + block * kBlockColumns);
  });
}

}  // namespace plateau
