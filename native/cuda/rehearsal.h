// Runs every size of step that padding can make, before any job does. On CUDA each size has kernels of its
// own, which the driver loads or compiles on first use, a CUDA graph, and needs of the scratch pool.
#pragma once

#include <functional>

#include "core/model.h"
#include "cuda/padding.h"

namespace plateau::cuda {

// `set_least_span` makes attention span that many cells, however few are in use. It is null where attention
// is paged. False if a step fails.
bool rehearse_sizes(Model& model, const Padding& padding, int sequences,
                    const std::function<void(int)>& set_least_span);

}  // namespace plateau::cuda
