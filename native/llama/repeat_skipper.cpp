#include "llama/repeat_skipper.h"

#include <ggml-impl.h>

#include <cstring>

namespace plateau {
namespace {

void write_zeros(ggml_tensor* node, int thread, int /*threads*/, void* /*unused*/) {
  if (thread == 0) std::memset(node->data, 0, ggml_nbytes(node));
}

}  // namespace

void RepeatSkipper::visit(ggml_tensor* node) {
  if (node->op != GGML_OP_MUL_MAT && node->op != GGML_OP_MUL_MAT_ID) return;
  const ggml_tensor& a = *node->src[0];
  const ggml_tensor& b = *node->src[1];
  const auto [_, is_first] = seen_.insert(
      {node->op, a.type, a.ne[0], a.ne[1], a.ne[2], a.ne[3], b.type, b.ne[0], b.ne[1], b.ne[2], b.ne[3]});
  if (is_first) return;
  const ggml_custom_op_params custom{write_zeros, 1, nullptr};
  node->op = GGML_OP_CUSTOM;
  ggml_set_op_params(node, &custom, sizeof custom);
}

}  // namespace plateau
