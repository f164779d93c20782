// Our paged attention on CUDA, in the place of ggml's attention nodes. The pool keeps llama.cpp's layout, so
// llama.cpp's own nodes still write it.
#pragma once

#include <ggml-cpp.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cuda/driver.h"
#include "cuda/step_plan.h"

namespace plateau {

class CudaAttention {
 public:
  // On a GPU a node reads a copy of its mask, which does not tell the window. The layer's number does.
  using WindowOf = std::function<Window(int layer)>;

  // Nothing unless the kernel suits every node of the graph that reads the pool or a mask. The fields that
  // describe a step are left 0.
  static std::optional<cuda::StepPlan::Limits> limits_of(ggml_cgraph& graph);
  // All but the plan's part. Nothing for a node that the kernel does not suit.
  static std::optional<cuda::AttentionArguments> arguments_of(const ggml_tensor& node,
                                                              const WindowOf& window_of);

  // Throws if the driver refuses the kernel's file, or if a GPU has no room.
  CudaAttention(const std::string& kernel_path, const std::vector<ggml_backend_t>& backends,
                const cuda::StepPlan::Limits& limits, WindowOf window_of);

  // In this order, in each step. The last two are for each back end.
  void plan(std::span<const TokenRun> runs);
  void upload_plan(ggml_backend_t backend) const;
  void launch(ggml_backend_t backend, const ggml_tensor& node, void* stream) const;

 private:
  struct Memory {
    ggml_context_ptr context;
    ggml_backend_buffer_ptr buffer;
    ggml_tensor* bytes;
  };

  cuda::KernelLibrary kernels_;
  cuda::StepPlan plan_;
  WindowOf window_of_;
  std::span<const std::byte> planned_;
  std::map<ggml_backend_t, Memory> memory_;
};

}  // namespace plateau
