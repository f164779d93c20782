// Runs graphs on llama.cpp's CUDA plug-in, with four changes. The plug-in is an unmodified build, so they
// are made by standing in for its `graph_compute`, and for four functions that it imports.
//
//   Attention over the pool goes to our paged kernel.
//   Each kind of step keeps a CUDA graph of its own. ggml would keep one for all, and drop it after 10 s.
//   Wide products of quantized weights go to cuBLAS, if that has won its trial.
//   The growth of the plug-in's scratch pool is counted, which ggml tells no one.
#pragma once

#include <ggml-backend.h>

#include <compare>
#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "llama/internals/cublas_products.h"
#include "llama/internals/cuda_attention.h"

namespace plateau {

bool is_cuda(ggml_backend_dev_t device);
// Null until the CUDA back end has run a graph.
void* stream_of(ggml_backend_t backend);

class CudaSteps {
 public:
  // Steps of one kind share a CUDA graph. It is captured in the second of them, and replayed from the third.
  struct Kind {
    int adapter;
    int width;

    // NOLINTNEXTLINE(modernize-use-nullptr): it sees the 0 that the compiler compares with.
    auto operator<=>(const Kind&) const = default;
  };

  // At least one, and all CUDA's. Throws if a hook cannot be set, and the process must then not use CUDA.
  explicit CudaSteps(const std::vector<ggml_backend_t>& backends);

  // For all later steps. Throws if its hook cannot be set.
  void use_cublas(const CublasProducts& products);
  // Calls `compute`, which runs one graph on those back ends. A step of no kind is launched kernel by kernel.
  // `attention` may be null, for llama.cpp's.
  bool run(std::optional<Kind> kind, CudaAttention* attention, const std::function<bool()>& compute);
  // 0 for a back end that is not CUDA's. A pool never shrinks.
  int64_t pool_bytes(ggml_backend_t backend) const;

 private:
  struct Hooks;

  ggml_status compute_split(ggml_backend_t backend, const ggml_cgraph& split);

  CublasProducts cublas_;
  std::map<ggml_backend_t, int64_t> pool_bytes_;
  // ggml tells CUDA graphs apart by the address of their first node. These are such nodes, which do nothing:
  // one for each kind and each of its splits, and one that is never the same twice.
  std::map<std::pair<Kind, int>, ggml_tensor> key_nodes_;
  ggml_tensor changing_node_{};
  std::vector<ggml_tensor*> nodes_;

  // Of the step that is running.
  std::optional<Kind> kind_;
  CudaAttention* attention_ = nullptr;
  int splits_ = 0;
  ggml_backend_t backend_ = nullptr;
};

}  // namespace plateau
