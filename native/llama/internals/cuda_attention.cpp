#include "llama/internals/cuda_attention.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

#include "llama/internals/nodes.h"

namespace plateau {
namespace {

// Or a copy of one, which the scheduler names after it.
bool is_mask(const ggml_tensor* tensor) {
  return tensor != nullptr && std::strstr(tensor->name, "kq_mask") != nullptr;
}

}  // namespace

std::optional<cuda::AttentionArguments> CudaAttention::arguments_of(const ggml_tensor& node,
                                                                    const WindowOf& window_of) {
  const std::optional<PagedAttention> attention = as_paged_attention(node, Window{});
  if (!attention) return std::nullopt;
  const int width = attention->keys.width;
  if (attention->values.width != width || attention->value_width != width ||
      !cuda::StepPlan::has_kernel(width, attention->heads / attention->keys.heads)) {
    return std::nullopt;
  }
  const Window window = window_of(layer_of(*node.src[1]));
  cuda::AttentionArguments arguments{};
  arguments.queries = attention->queries.data;
  arguments.query_token_stride = static_cast<int64_t>(attention->queries.stride);
  arguments.query_head_stride = static_cast<int64_t>(attention->query_head_stride);
  arguments.keys = attention->keys.data;
  arguments.values = attention->values.data;
  arguments.outputs = attention->outputs.data;
  arguments.sinks = attention->sinks;
  arguments.width = width;
  arguments.heads = attention->heads;
  arguments.kv_heads = attention->keys.heads;
  arguments.window_size = window.size;
  arguments.window_chunked = window.chunked;
  arguments.scale = attention->scale;
  arguments.soft_cap = attention->soft_cap;
  return arguments;
}

std::optional<cuda::StepPlan::Limits> CudaAttention::limits_of(ggml_cgraph& graph) {
  cuda::StepPlan::Limits limits{};
  for (const ggml_tensor* node : nodes_of(graph)) {
    if (const auto arguments = arguments_of(*node, [](int /*layer*/) { return Window{}; })) {
      limits.heads = std::max(limits.heads, arguments->heads);
      limits.group = std::max(limits.group, arguments->heads / arguments->kv_heads);
      limits.width = std::max(limits.width, arguments->width);
    } else if (!is_cache_write(*node) && (reads(*node, is_mask) || (runs(*node) && reads(*node, is_cache)))) {
      return std::nullopt;
    }
  }
  return limits.heads > 0 ? std::optional(limits) : std::nullopt;
}

CudaAttention::CudaAttention(const std::string& kernel_path, const std::vector<ggml_backend_t>& backends,
                             const cuda::StepPlan::Limits& limits, WindowOf window_of)
    : kernels_(kernel_path), plan_(limits), window_of_(std::move(window_of)) {
  for (ggml_backend_t backend : backends) {
    Memory& memory = memory_[backend];
    memory.context.reset(ggml_init({ggml_tensor_overhead(), nullptr, true}));
    memory.bytes = ggml_new_tensor_1d(memory.context.get(), GGML_TYPE_I8,
                                      static_cast<int64_t>(cuda::StepPlan::device_bytes(limits)));
    memory.buffer.reset(ggml_backend_alloc_ctx_tensors(memory.context.get(), backend));
    if (!memory.buffer) throw std::runtime_error("Cannot allocate the page tables on the GPU.");
  }
}

// The driver may read an upload's source until the stream has reached it, and a step that gave no logits has
// not been waited for. The wait costs nothing, since ggml waits anyway before it copies the step's inputs.
void CudaAttention::plan(std::span<const TokenRun> runs) {
  for (const auto& [backend, memory] : memory_) ggml_backend_synchronize(backend);
  planned_ = plan_.write(runs);
}

void CudaAttention::upload_plan(ggml_backend_t backend) const {
  ggml_backend_tensor_set_async(backend, memory_.at(backend).bytes, planned_.data(), 0, planned_.size());
}

void CudaAttention::launch(ggml_backend_t backend, const ggml_tensor& node, void* stream) const {
  std::optional<cuda::AttentionArguments> arguments = arguments_of(node, window_of_);
  if (!arguments) GGML_ABORT("%s is unlike the attention of the widest step", node.name);
  plan_.locate(*arguments, static_cast<std::byte*>(memory_.at(backend).bytes->data));
  try {
    for (const cuda::Launch& launch : plan_.launches(*arguments, static_cast<int>(node.ne[2])))
      kernels_.launch(launch, *arguments, stream);
  } catch (const std::exception& error) {
    // As the plug-in does for a kernel of its own. It may be in the middle of capturing a graph.
    GGML_ABORT("%s", error.what());
  }
}

}  // namespace plateau
