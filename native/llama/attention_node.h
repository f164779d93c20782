// Puts our attention kernel in place of ggml's, in a graph that is about to run on the CPU.
#pragma once

struct ggml_tensor;

namespace plateau {

// Takes any node. One with anything that the kernel lacks (ALiBi, soft caps, sinks, an odd head size) is left
// as it is.
void replace_attention(ggml_tensor* node);

}  // namespace plateau
