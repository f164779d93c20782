// The face of the vision plug-in: a projector file, as llama.cpp's mtmd loads it. It cuts images into tiles,
// and makes a graph for each. The addon runs those graphs.
#pragma once

#include <ggml-backend.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

struct llama_model;

namespace plateau {

// An image that has been resized and cut as its projector wants.
struct TiledImage {
  struct Tile {
    int tokens;
    // Of its grid of tokens with M-RoPE. Otherwise 0.
    int columns;
    int64_t pixels;
  };

  virtual ~TiledImage() = default;

  // With -1 for each embedding.
  std::vector<int32_t> tokens;
  std::vector<Tile> tiles;
};

// A call that fails throws.
class Projector {
 public:
  struct Source {
    const char* path;
    const llama_model* decoder;
    // Null for the CPU.
    ggml_backend_dev_t gpu;
    // Otherwise the weights get no memory, and no graph can run.
    bool reads_weights;
    ggml_log_callback log;
  };

  struct Facts {
    // Such as "idefics3".
    std::string type;
    // Whether an image's tokens see only those before them, at positions in a line or in M-RoPE's grid.
    bool suits_decoder;
    int embedding_width;
    // The side of the square of pixels that becomes one token.
    int token_side;
    int64_t weights_bytes;
  };

  virtual ~Projector() = default;

  virtual const Facts& facts() const = 0;
  virtual ggml_backend_sched_t scheduler() const = 0;
  // Has larger images scaled down to about this many tokens, if the projector's kind has such a setting.
  // Gives that number, or the projector's own limit if it is lower. It replaces any earlier limit.
  virtual int limit_tokens(int tokens) = 0;

  // With null for `rgb`, the result has its sizes alone. Any thread may call this.
  virtual std::unique_ptr<TiledImage> cut(int width, int height, const uint8_t* rgb) const = 0;
  // Each of these two ends the life of the graph before it. A graph's last node is the tile's embeddings.
  // This one's tensors have no memory.
  virtual ggml_cgraph& build_graph(const TiledImage& image, int tile) = 0;
  // This one is in the scheduler's buffers, with its inputs written, and is ready to run.
  virtual ggml_cgraph& load_graph(const TiledImage& image, int tile) = 0;
};

}  // namespace plateau

// The caller owns the result.
extern "C" [[gnu::visibility("default")]] plateau::Projector* plateau_open_projector(
    const plateau::Projector::Source& source);
