// Reads ggml's nodes as our operations. Each gives nothing for a node that is another kind, or that has an
// option which our kernel lacks. Such a node stays with ggml.
#pragma once

#include <ggml.h>

#include <algorithm>
#include <optional>
#include <span>

#include "cpu/mean_pooling.h"
#include "cpu/paged_attention.h"
#include "cpu/products.h"
#include "cpu/row_operations.h"
#include "llama/internals/cell_inputs.h"

namespace plateau {

// Where ggml keeps a rotation's options.
enum RopeOption : uint8_t {
  kRotatedWidth = 1,
  kMode = 2,
  kYarnContext = 4,
  kBase = 5,
  kPositionScale = 6,
  kYarnMix = 7,
  kMagnitude = 8,
  kYarnFastTurns = 9,
  kYarnSlowTurns = 10,
};

std::optional<PanelProduct> as_panel_product(const ggml_tensor& node);
std::optional<FloatProduct> as_float_product(const ggml_tensor& node);
std::optional<EmbeddingLookup> as_embedding_lookup(const ggml_tensor& node);
// A normalization, and the multiplication by its weights.
std::optional<RmsNorm> as_rms_norm(const ggml_tensor& norm, const ggml_tensor& scaled);
// The same with the mean taken out, and the addition of its biases.
std::optional<LayerNorm> as_layer_norm(const ggml_tensor& norm, const ggml_tensor& scaled,
                                       const ggml_tensor& shifted);
std::optional<Gelu> as_gelu(const ggml_tensor& node);
std::optional<MeanPooling> as_mean_pooling(const ggml_tensor& node);
std::optional<Rope> as_rope(const ggml_tensor& node);
std::optional<PagedAttention> as_paged_attention(const ggml_tensor& node, Window window);
// With the window of the mask that the node reads.
std::optional<PagedAttention> as_paged_attention(const ggml_tensor& node, const CellInputs& masks);
// For an encoder whose mask does no more than keep its prompts apart.
std::optional<PagedAttention> as_encoder_attention(const ggml_tensor& node);
// The cast of an encoder's keys or values to 16 bits.
std::optional<CacheWrite> as_encoder_cache_write(const ggml_tensor& node);
// `cache` is how an attention node reads the tensor that this writes.
std::optional<CacheWrite> as_cache_write(const ggml_tensor& node, const LayerCache& cache);

// The vector of weights that `node` adds to each row of `rows`, or multiplies it by, in place. Else null.
const float* vector_applied(const ggml_tensor& rows, const ggml_tensor& node);

// Whether the tensor is in the CPU's memory, in ggml's own layout.
bool is_in_plain_buffer(const ggml_tensor* tensor);
// Whether the tensor is one of the pool's, or a view of one.
bool is_cache(const ggml_tensor* tensor);
bool is_cache_write(const ggml_tensor& node);
// For a view of one of the pool's tensors.
int layer_of(const ggml_tensor& view);
// Whether the tensor holds a layer's states in a hybrid model, or is a view of one that does.
bool is_state(const ggml_tensor* tensor);

std::span<ggml_tensor*> nodes_of(ggml_cgraph& graph);
// Whether the node computes anything. A view does not.
bool runs(const ggml_tensor& node);

template <typename Predicate>
bool reads(const ggml_tensor& node, Predicate predicate) {
  return std::any_of(std::begin(node.src), std::end(node.src), predicate);
}

}  // namespace plateau
