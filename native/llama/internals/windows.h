// How far back each of a model's layers sees.
//
// llama.cpp applies the sliding windows of Gemma and gpt-oss, but ignores Mistral's and Qwen's. For those our
// importer writes two keys of its own, and we give the windowed layers a mask of their own:
//
//   plateau.sliding_window          In positions, the token's own included
//   plateau.sliding_window_layers   Their indices, such as "0,1,2"
#pragma once

#include <vector>

#include "kv/step_layout.h"

struct ggml_cgraph;
struct ggml_context;
struct ggml_tensor;
struct llama_model;

namespace plateau {

class Windows {
 public:
  // Throws if our keys are malformed.
  explicit Windows(const llama_model& model);

  // Of the layers that have one.
  Window window() const { return window_; }
  Window of_layer(int layer) const { return is_windowed_[layer] ? window_ : Window{}; }
  // Whether they come from our keys, so that llama.cpp's graphs lack them.
  bool are_added() const { return are_added_; }

  // For a graph that has no memory yet.
  void add_mask(ggml_context& tensors, ggml_cgraph& graph) const;
  // Null unless `add_mask` gave the graph one.
  ggml_tensor* added_mask(ggml_cgraph& graph) const;

 private:
  Window window_;
  std::vector<bool> is_windowed_;
  bool are_added_ = false;
};

}  // namespace plateau
