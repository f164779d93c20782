// Gets an encoder's unquantized weights into panels (cpu/float_matrix.h).
//
// They stay in ggml's plain buffer. Which of them only products read shows in a graph, and not while they
// load.
#pragma once

struct ggml_cgraph;
struct ggml_tensor;

namespace plateau {

// Packs each matrix that the graph only multiplies by, unless an earlier context has. From then on the model
// needs our kernels.
void pack_float_weights(ggml_cgraph& graph);

// Whether that has packed the tensor.
bool is_float_panels(const ggml_tensor* tensor);

}  // namespace plateau
