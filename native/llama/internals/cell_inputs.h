// The inputs of a graph that have an entry for each token and each cell of the pool. llama.cpp fills them by
// testing every cell. We write them from the page tables, or not at all where our own attention runs.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "kv/step_layout.h"
#include "llama/internals/windows.h"

class llm_graph_result;
struct ggml_tensor;
struct llama_hparams;

namespace plateau {

class CellInputs {
 public:
  // Of a graph that has none.
  CellInputs() = default;
  CellInputs(const llm_graph_result& graph, const llama_hparams& hparams, const Windows& windows);

  // Nothing unless the tensor is one of the masks.
  std::optional<Window> window_of(const ggml_tensor* tensor) const;
  bool contains(const ggml_tensor* tensor) const;

  // While hidden they have no cells, so llama.cpp's loops over them end at once.
  void hide();
  void show() const;
  void write(std::span<const TokenRun> runs) const;

 private:
  template <typename Visit>
  void for_each_tensor(Visit visit) const;
  void write_mask(const ggml_tensor* mask, Window window, std::span<const TokenRun> runs) const;

  ggml_tensor* mask_ = nullptr;
  ggml_tensor* window_mask_ = nullptr;
  // T5's relative positions.
  ggml_tensor* buckets_ = nullptr;
  Window window_;
  // With ALiBi, a mask holds minus the distance in place of 0.
  bool holds_distances_ = false;
  int bucket_count_ = 0;
  int64_t hidden_cells_ = 0;
};

}  // namespace plateau
