#include "llama/internals/windows.h"

#include <llama-model.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <sstream>
#include <stdexcept>
#include <string>

#include "core/check.h"
#include "llama/internals/nodes.h"

namespace plateau {
namespace {

constexpr const char* kSizeKey = "plateau.sliding_window";
constexpr const char* kLayersKey = "plateau.sliding_window_layers";
constexpr const char* kAddedMask = "attn_inp_kq_mask_window";

int number_in(const char* key, const std::string& text, int least, int most) {
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc() && end == text.data() + text.size() && number >= least && number <= most)
    return number;
  throw std::runtime_error(std::string("The model's ") + key + " has \"" + text +
                           "\", which is not a whole number from " + std::to_string(least) + " to " +
                           std::to_string(most) + ". Import the model again.");
}

}  // namespace

Windows::Windows(const llama_model& model) : is_windowed_(model.hparams.n_layer_all) {
  const llama_hparams& hparams = model.hparams;
  const int layers = static_cast<int>(is_windowed_.size());
  if (hparams.swa_type != LLAMA_SWA_TYPE_NONE) {
    window_ = {static_cast<int>(hparams.n_swa), hparams.swa_type == LLAMA_SWA_TYPE_CHUNKED};
    for (int layer = 0; layer < layers; ++layer) is_windowed_[layer] = hparams.is_swa(layer);
    return;
  }
  are_added_ = model.gguf_kv.contains(kSizeKey) || model.gguf_kv.contains(kLayersKey);
  if (!are_added_) return;
  const auto text_of = [&](const char* key) {
    return model.gguf_kv.contains(key) ? model.gguf_kv.at(key) : "";
  };
  window_.size = number_in(kSizeKey, text_of(kSizeKey), 1, INT_MAX);
  std::istringstream list(text_of(kLayersKey) + ",");
  for (std::string item; std::getline(list, item, ',');)
    is_windowed_[number_in(kLayersKey, item, 0, layers - 1)] = true;
}

// A layer writes its keys and values just before it attends, which tells whose attention a node is.
void Windows::add_mask(ggml_context& tensors, ggml_cgraph& graph) const {
  ggml_tensor* full = ggml_graph_get_tensor(&graph, "attn_inp_kq_mask");
  check(full != nullptr, "a graph's mask has its usual name");
  ggml_tensor* windowed = ggml_set_name(ggml_dup_tensor(&tensors, full), kAddedMask);
  ggml_set_input(windowed);
  ggml_build_forward_order(&graph, windowed);
  int layer = 0;
  for (ggml_tensor* node : nodes_of(graph)) {
    if (node->op == GGML_OP_SET_ROWS && is_cache(node)) layer = layer_of(*node);
    if (is_windowed_[layer]) std::ranges::replace(node->src, full, windowed);
  }
}

ggml_tensor* Windows::added_mask(ggml_cgraph& graph) const {
  return are_added_ ? ggml_graph_get_tensor(&graph, kAddedMask) : nullptr;
}

}  // namespace plateau
