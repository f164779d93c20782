// Leaves a step's logits on the GPU, where llama.cpp would copy them all to the host: 39 MB for 64 rows of
// Qwen3's.
//
// A few more nodes find each row's likeliest token there, which is all that a greedy job needs. They are in
// every graph, whatever the step's jobs want, so a width still has one CUDA graph. Other rows are copied one
// by one.
#pragma once

#include <ggml-backend.h>

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/model.h"
#include "core/shape.h"

struct llama_context;

namespace plateau {

class DeviceLogits {
 public:
  DeviceLogits(llama_context& context, const Shape& shape);
  size_t bytes() const;

  // For each graph as it is built. llama.cpp must then be told that the graph has no logits.
  void add_nodes(ggml_context& tensors, ggml_cgraph& graph, ggml_tensor& logits);
  // After a step of `tokens`: starts to copy the rows that will be read whole. `outputs` marks the tokens
  // that got logits, padding included.
  void follow_step(std::span<const StepToken> tokens, std::span<const int8_t> outputs);

  // As in Model. Any row can be had, whatever its token said that it wanted.
  std::span<const float> logits(int index);
  std::optional<Token> likeliest(int index);

 private:
  // The tensors of the latest graph. The last three have one value for each row.
  struct Nodes {
    ggml_tensor* logits = nullptr;
    // A token that has the largest logit.
    ggml_tensor* token = nullptr;
    // How many others have it too.
    ggml_tensor* ties = nullptr;
    // Of the logits, so it shows a NaN among them.
    ggml_tensor* sum = nullptr;
  };

  void copy_rows(int begin, int end);
  void read_summaries();

  llama_context& context_;
  Nodes nodes_;
  // For each token of the step, its row.
  std::vector<int> rows_;
  // For each row.
  std::vector<bool> is_copied_;
  std::vector<Token> tokens_;
  std::vector<float> ties_;
  std::vector<float> sums_;
  bool has_summaries_ = false;
  bool is_copying_ = false;
};

}  // namespace plateau
