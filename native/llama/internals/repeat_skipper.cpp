#include "llama/internals/repeat_skipper.h"

#include <ggml-backend.h>

#include <cstring>

#include "llama/internals/custom_node.h"

namespace plateau {
namespace {

void write_zeros(ggml_tensor* node, int thread, int /*threads*/, void* /*unused*/) {
  if (thread == 0) std::memset(node->data, 0, ggml_nbytes(node));
}

}  // namespace

void RepeatSkipper::skip_in(ggml_cgraph& graph, ggml_backend_sched* scheduler) {
  for (int index = 0; index < graph.n_nodes; ++index) {
    ggml_tensor* node = graph.nodes[index];
    if (node->op != GGML_OP_MUL_MAT && node->op != GGML_OP_MUL_MAT_ID) continue;
    // No other back end, BLAS included, can run a custom node.
    ggml_backend_dev_t device =
        ggml_backend_get_device(ggml_backend_sched_get_tensor_backend(scheduler, node));
    if (ggml_backend_dev_type(device) != GGML_BACKEND_DEVICE_TYPE_CPU) continue;
    const ggml_tensor& a = *node->src[0];
    const ggml_tensor& b = *node->src[1];
    const auto [_, is_first] = seen_.insert(
        {node->op, a.type, a.ne[0], a.ne[1], a.ne[2], a.ne[3], b.type, b.ne[0], b.ne[1], b.ne[2], b.ne[3]});
    if (!is_first) make_custom(*node, write_zeros, nullptr);
  }
}

}  // namespace plateau
