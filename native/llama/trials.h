// Small trials of a GPU, made before any model is loaded. ggml ends the process on a device's error, so they
// are for a process that can be thrown away.
#pragma once

#include <string>

namespace plateau {

// Launches a few kernels. A plug-in that has no code for the card lists it all the same, and fails only here.
// So does a CUDA plug-in that cannot be hooked.
void try_kernels(const std::string& gpu);

// Runs our attention just as a step would: launched, captured into a CUDA graph, and replayed.
// Throws unless every answer is the reference's.
void try_attention(const std::string& gpu, const std::string& kernel_path);

// The least width of a step from which cuBLAS is faster than ggml's own kernel, for every type of weights
// that it would get (llama/internals/cublas_products.h). 0 if there is none. Throws if it is faster, and
// wrong.
int try_cublas(const std::string& gpu);

}  // namespace plateau
