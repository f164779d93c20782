#include "llama/internals/cublas_products.h"

#include "llama/internals/nodes.h"

namespace plateau {
namespace {

// Enough for a layer's matrices in a 70B model. The output matrix of a large vocabulary takes over 1 GiB.
constexpr int64_t kMostMatrixBytes = int64_t{512} << 20;

int64_t unpacked_bytes(const ggml_tensor* tensor) {
  return ggml_nelements(tensor) * int64_t{sizeof(ggml_bf16_t)};
}

}  // namespace

// The plug-in asks only about a product's type and width. So a matrix that is too large is kept out by a
// least width above any that it meets. The output matrix meets only the tokens that get logits.
CublasProducts::CublasProducts(int least_width, ggml_cgraph& widest) : least_width_(least_width) {
  for (const ggml_tensor* node : nodes_of(widest)) {
    if (takes(*node) && unpacked_bytes(node->src[0]) > kMostMatrixBytes) least_width_ = ggml_nrows(node) + 1;
  }
  for (const ggml_tensor* node : nodes_of(widest)) {
    if (takes(*node))
      scratch_bytes_ = std::max(scratch_bytes_, unpacked_bytes(node->src[0]) + unpacked_bytes(node->src[1]));
  }
}

bool CublasProducts::takes(const ggml_tensor& node) const {
  return node.op == GGML_OP_MUL_MAT && takes(node.src[0]->type, ggml_nrows(&node));
}

void CublasProducts::set_precision(ggml_cgraph& graph) const {
  for (ggml_tensor* node : nodes_of(graph)) {
    if (takes(*node)) ggml_prec_set_acc(node, GGML_PREC_BF16);
  }
}

}  // namespace plateau
