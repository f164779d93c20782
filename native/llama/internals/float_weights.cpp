#include "llama/internals/float_weights.h"

#include <ggml-backend.h>

#include "llama/internals/nodes.h"

namespace plateau {
namespace {

// A tensor's `extra` is for its kind of buffer to use, and the plain kind has no use for it.
char packed_mark;

bool is_only_multiplied(ggml_cgraph& graph, const ggml_tensor* weights) {
  return std::ranges::all_of(nodes_of(graph), [&](const ggml_tensor* node) {
    return !reads(*node, [&](const ggml_tensor* source) { return source == weights; }) ||
           (as_float_product(*node) && node->src[1] != weights);
  });
}

}  // namespace

void pack_float_weights(ggml_cgraph& graph) {
  for (const ggml_tensor* node : nodes_of(graph)) {
    const std::optional<FloatProduct> product = as_float_product(*node);
    if (!product || !product->weights.fills_panels()) continue;
    ggml_tensor* weights = node->src[0];
    const bool is_weights = is_in_plain_buffer(weights) && ggml_backend_buffer_get_usage(weights->buffer) ==
                                                               GGML_BACKEND_BUFFER_USAGE_WEIGHTS;
    if (!is_weights || !is_only_multiplied(graph, weights)) continue;
    product->weights.pack();
    weights->extra = &packed_mark;
  }
}

bool is_float_panels(const ggml_tensor* tensor) { return tensor != nullptr && tensor->extra == &packed_mark; }

}  // namespace plateau
