// Turns a node of a graph into a call of our own function, by every thread of the step.
#pragma once

#include <ggml-impl.h>

namespace plateau {

// The node keeps its sources and its memory, and loses its options.
inline void make_custom(ggml_tensor& node, ggml_custom_op_t function, void* data) {
  const ggml_custom_op_params custom{function, GGML_N_TASKS_MAX, data};
  node.op = GGML_OP_CUSTOM;
  ggml_set_op_params(&node, &custom, sizeof custom);
}

}  // namespace plateau
