// Finds the most that any image takes of a projector. Each kind resizes and cuts by rules of its own, so this
// asks about many sizes, which needs no pixels.
#pragma once

#include <algorithm>
#include <stdexcept>

#include "core/tower.h"
#include "vision/mtmd/projector.h"

namespace plateau {

// Each is the most of any image.
struct ImageBounds {
  // A longer side is scaled down before it reaches the engine.
  static constexpr int kMostSide = 8192;
  // So is a larger image, unless the projector can use more. A page of A4 at 200 dpi fits.
  static constexpr int64_t kUsualPixels = int64_t{1} << 22;
  // An image may have one side this many times the other, however low the limit of tokens is.
  static constexpr int kUsualRatio = 16;

  int tokens = 0;
  int tile_tokens = 0;
  // Of all its tiles together.
  int64_t resized_pixels = 0;
  int64_t tile_pixels = 0;
  // An image that has such a tile, and that tile's index.
  ImageSize largest;
  int largest_tile = 0;

  int64_t input_pixels() const { return std::max(kUsualPixels, tile_pixels); }

  // Says whether any bound had to rise.
  bool include(ImageSize size, const TiledImage& image) {
    const ImageBounds before = *this;
    int own_tokens = 0;
    int64_t own_pixels = 0;
    for (const TiledImage::Tile& tile : image.tiles) {
      own_tokens += tile.tokens;
      own_pixels += tile.pixels;
      tile_tokens = std::max(tile_tokens, tile.tokens);
      if (tile.pixels <= tile_pixels) continue;
      tile_pixels = tile.pixels;
      largest = size;
      largest_tile = static_cast<int>(&tile - image.tiles.data());
    }
    tokens = std::max(tokens, own_tokens);
    resized_pixels = std::max(resized_pixels, own_pixels);
    return *this != before;
  }

  bool operator==(const ImageBounds&) const = default;
};

// Null if the projector refuses that size.
inline std::unique_ptr<TiledImage> try_cut(const Projector& projector, ImageSize size, const uint8_t* rgb) {
  try {
    return projector.cut(size.width, size.height, rgb);
  } catch (const std::exception&) {
    return nullptr;
  }
}

// For each length of one side, it tries the image that has just `tokens`, and a large one.
inline ImageBounds bounds_of(const Projector& projector, int tokens) {
  const int unit = projector.facts().token_side;
  // A thinner image can pass the limit, since its short side is rounded up to a token. The tower refuses it.
  const int64_t most_ratio = std::max(tokens, ImageBounds::kUsualRatio);
  ImageBounds bounds;
  const auto probe = [&](int side, int64_t other_side) {
    const int other = static_cast<int>(std::clamp<int64_t>(other_side, 1, ImageBounds::kMostSide));
    if (std::max(side, other) > most_ratio * std::min(side, other)) return;
    for (const ImageSize size : {ImageSize{side, other}, ImageSize{other, side}}) {
      if (const auto image = try_cut(projector, size, nullptr)) bounds.include(size, *image);
    }
  };
  for (int side = unit; side <= ImageBounds::kMostSide; side += unit) {
    probe(side, ImageBounds::kUsualPixels / side);
    if (side / unit <= tokens) probe(side, int64_t{tokens / (side / unit)} * unit);
  }
  return bounds;
}

// Lowers the projector's own limit until no image takes more than `most_tokens`. Some add tokens between rows
// or tiles, and so need a lower one. If none is low enough, the bounds are those of a limit of `most_tokens`.
inline ImageBounds limit_images(Projector& projector, int most_tokens) {
  for (int tokens = most_tokens; tokens > 0;) {
    tokens = projector.limit_tokens(tokens);
    const ImageBounds bounds = bounds_of(projector, tokens);
    if (bounds.tokens <= most_tokens) return bounds;
    tokens = std::min(tokens * 7 / 8, tokens * most_tokens / bounds.tokens);
  }
  return bounds_of(projector, projector.limit_tokens(most_tokens));
}

}  // namespace plateau
