// Puts our attention kernel in place of ggml's, in a graph that is about to run on the CPU.
#pragma once

struct ggml_tensor;

namespace plateau {

// A callback for ggml's scheduler, which shows it each node. It asks to see no result, so the graph runs
// whole. A node with anything that the kernel lacks (ALiBi, soft caps, sinks, an odd head size) is left as it
// is.
bool replace_attention(ggml_tensor* node, bool asking, void* unused);

}  // namespace plateau
