// A kind of buffer for ggml's CPU back end, whose weights are held as panels (cpu/panels.h).
//
// llama.cpp's loader offers each weight to the CPU's "extra buffer types" in turn, with the operation that
// will use it. Ours comes first, and takes the matrices that our kernel can multiply. A few others are kept
// from ggml's type for AMX, and so land in its plain buffer.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cpu/panels.h"

struct ggml_tensor;
struct llama_model;

namespace plateau {

// For the file that this thread loads next. Call it before every load: ggml copies its list of
// buffer types during the first, so ours must be in it by then.
void offer_panel_buffers(bool offers, const std::string& path);
// Call it once, when the weights have been read. Packing them in place takes no second copy of a tensor.
void pack_panels(const llama_model& model);

// Nothing unless the tensor is in such a buffer. Of several experts, it is the first.
std::optional<PanelMatrix> panels_of(const ggml_tensor* tensor);
// The model's tensors that are.
std::vector<const ggml_tensor*> panel_tensors(const llama_model& model);
// Whether ggml multiplies these weights in tiles when a step is wide, and so rounds by the step's width. It
// does that to K-quants and I-quants, except for the Q6_K head of a 4-bit model, which `pack_panels` exempts.
bool may_be_tiled(const ggml_tensor* weights);

}  // namespace plateau
