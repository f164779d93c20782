#include "projector.h"

#include "sources.h"

namespace plateau {
namespace {

constexpr int32_t kEmbedding = -1;

struct MtmdImage final : TiledImage {
  // Each tile's normalized pixels.
  std::vector<clip_image_f32_batch> batches;
};

const clip_image_f32_batch& batch_of(const TiledImage& image, int tile) {
  return static_cast<const MtmdImage&>(image).batches.at(tile);
}

mtmd_context_params params_for(const Projector::Source& source) {
  mtmd_context_params params = mtmd_context_params_default();
  params.use_gpu = source.gpu != nullptr;
  params.device = source.gpu;
  // mtmd would size its buffers for an image of its own choice, which need not be the largest.
  params.warmup = false;
  params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
  return params;
}

class MtmdProjector final : public Projector {
 public:
  explicit MtmdProjector(const Source& source)
      : context_(source.path, source.decoder, params_for(source), /*no_alloc=*/!source.reads_weights) {
    if (context_.ctx_v == nullptr) throw std::runtime_error("it has no vision encoder.");
    if (type() == PROJECTOR_TYPE_IDEFICS3) spell_overview_mark();
    if (lacks_tile_token()) throw std::runtime_error("it needs a token that the model's vocabulary lacks.");
    // Otherwise mtmd would size the buffers again, for the first image.
    clip().is_allocated = true;
    own_sizes_ = clip().model.hparams;
    const bool has_own_positions = type() == PROJECTOR_TYPE_HUNYUANVL || type() == PROJECTOR_TYPE_MINICPMV4_7;
    facts_ = {PROJECTOR_TYPE_NAMES.at(type()),
              !mtmd_decode_use_non_causal(&context_, nullptr) && !has_own_positions,
              clip_n_mmproj_embd(&clip()), own_sizes_.patch_size * std::max(1, own_sizes_.n_merge),
              static_cast<int64_t>(clip().mem_usage.begin()->second)};
  }

  const Facts& facts() const override { return facts_; }
  ggml_backend_sched_t scheduler() const override { return clip().sched.get(); }

  int limit_tokens(int tokens) override {
    clip_hparams& sizes = clip().model.hparams = own_sizes_;
    const int token_pixels = facts_.token_side * facts_.token_side;
    const int64_t pixels = int64_t{tokens} * token_pixels;
    if (sizes.image_max_pixels > pixels) {
      sizes.image_max_pixels = static_cast<int>(pixels);
      // A small image is enlarged to the minimum, and then each side is rounded up, which can double it.
      sizes.image_min_pixels = std::min(sizes.image_min_pixels, std::max(1, tokens / 2) * token_pixels);
    } else if (type() == PROJECTOR_TYPE_IDEFICS3) {
      // A square of whole tiles and their overview, as transformers makes with a smaller `longest_edge`.
      const int tokens_a_side = std::max(1, sizes.image_size / facts_.token_side);
      const double tiles = static_cast<double>(tokens) / tokens_a_side / tokens_a_side;
      const int edge = sizes.image_size * static_cast<int>(std::sqrt(std::max(1.0, tiles - 1)));
      if (sizes.image_longest_edge <= 0 || sizes.image_longest_edge > edge) sizes.image_longest_edge = edge;
    }
    return sizes.image_max_pixels > 0 ? sizes.image_max_pixels / token_pixels : tokens;
  }

  std::unique_ptr<TiledImage> cut(int width, int height, const uint8_t* rgb) const override {
    auto image = std::make_unique<MtmdImage>();
    for (mtmd_input_chunk& chunk : chunks_of(mtmd_bitmap(rgb, width, height))) {
      image->tokens.insert(image->tokens.end(), chunk.tokens_text.begin(), chunk.tokens_text.end());
      if (!chunk.tokens_image) continue;
      mtmd_image_tokens& tile = *chunk.tokens_image;
      const int tokens = static_cast<int>(tile.n_tokens());
      int64_t pixels = 0;
      for (const clip_image_f32& entry : tile.batch_f32.entries) pixels += int64_t{entry.nx()} * entry.ny();
      image->tokens.insert(image->tokens.end(), tokens, kEmbedding);
      image->tiles.push_back(
          {tokens, tile.pos == MTMD_POS_TYPE_MROPE ? static_cast<int>(tile.nx) : 0, pixels});
      image->batches.push_back(std::move(tile.batch_f32));
    }
    return image;
  }

  ggml_cgraph& build_graph(const TiledImage& image, int tile) override {
    return *clip_get_graph_builder(&clip(), batch_of(image, tile))->build();
  }

  ggml_cgraph& load_graph(const TiledImage& image, int tile) override {
    try {
      std::vector<float> unused;
      clip_image_batch_encode(&clip(), 1, &batch_of(image, tile), unused);
    } catch (const LoadedGraph& loaded) {
      return *loaded.graph;
    }
    throw std::runtime_error("its graph cannot be allocated");
  }

 private:
  clip_ctx& clip() const { return *context_.ctx_v; }
  projector_type type() const { return clip().proj_type(); }

  // Idefics3 and the first SmolVLM have no token for this mark, and were trained on it as plain text.
  void spell_overview_mark() {
    const std::vector<llama_token> mark = mtmd_tokenizer::mtmd_tokenize_text_internal(
        context_.vocab, "<global-img>", /*add_special=*/false, /*parse_special=*/true);
    std::vector<llama_token>& start = context_.tok_ov_img_start;
    start.pop_back();
    start.insert(start.end(), mark.begin(), mark.end());
  }

  // mtmd finds the tokens around tiles by their text. A missing one is -1, and would pass for an embedding.
  bool lacks_tile_token() const {
    for (const auto& tokens : {context_.tok_ov_img_start, context_.tok_ov_img_end, context_.tok_slices_start,
                               context_.tok_slices_end, context_.tok_sli_img_start, context_.tok_sli_img_end,
                               context_.tok_row_end}) {
      if (std::count(tokens.begin(), tokens.end(), LLAMA_TOKEN_NULL) > 0) return true;
    }
    return false;
  }

  std::vector<mtmd_input_chunk> chunks_of(const mtmd_bitmap& bitmap) const {
    const mtmd_input_part part{nullptr, &bitmap};
    const mtmd_input_part* const parts[] = {&part};
    mtmd_input_chunks chunks;
    if (mtmd_tokenizer(&context_, parts, 1, /*add_special=*/false).tokenize(&chunks) != 0)
      throw std::runtime_error("it cannot take an image of that size");
    if (type() == PROJECTOR_TYPE_IDEFICS3) mend_idefics3(chunks.entries);
    return std::move(chunks.entries);
  }

  // The chunks are text and tiles by turns, and the last tile is the overview.
  static void mend_idefics3(std::vector<mtmd_input_chunk>& chunks) {
    const size_t tiles = chunks.size() / 2;
    if (tiles == 1) throw std::runtime_error("that image would be less than a pixel high or wide");
    if (tiles > 2) return;
    // mtmd sends an image of one tile twice. transformers sends the overview alone, with no blank line
    // before.
    chunks.erase(chunks.begin(), chunks.begin() + 2);
    chunks[0].tokens_text.erase(chunks[0].tokens_text.begin());
  }

  mtmd_context context_;
  // As the file has them, before any limit.
  clip_hparams own_sizes_;
  Facts facts_;
};

}  // namespace
}  // namespace plateau

plateau::Projector* plateau_open_projector(const plateau::Projector::Source& source) {
  mtmd_log_set(source.log, nullptr);
  return new plateau::MtmdProjector(source);
}
