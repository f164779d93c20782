// What we change in a decoder's graphs as llama.cpp builds them, on any device. Most models need none of it
// on a CPU.
#pragma once

#include <optional>
#include <utility>

#include "llama/internals/build_hook.h"
#include "llama/internals/device_logits.h"
#include "llama/internals/exact_yarn.h"
#include "llama/internals/state_graph.h"
#include "llama/internals/windows.h"

namespace plateau {

class GraphEdits final : public BuildHook::Editor {
 public:
  // `states` is set if the model has them, and `logits` if they stay on a GPU.
  GraphEdits(const llama_model& model, const Windows& windows, std::optional<StateGraph> states,
             DeviceLogits* logits)
      : model_(model), windows_(windows), states_(std::move(states)), logits_(logits) {
    if (ExactYarn::is_wanted_by(model)) yarn_.emplace();
  }

  // Keep the result for as long as llama.cpp may build a graph.
  std::optional<BuildHook> hook() {
    if (!states_ && !windows_.are_added() && !yarn_ && logits_ == nullptr) return std::nullopt;
    return std::make_optional<BuildHook>(model_, *this);
  }

  void edit(ggml_context& tensors, ggml_cgraph& graph, ggml_tensor*& logits) override {
    if (states_) states_->edit(tensors, graph);
    if (windows_.are_added()) windows_.add_mask(tensors, graph);
    if (yarn_) yarn_->edit(graph);
    if (logits_ != nullptr && logits != nullptr)
      logits_->add_nodes(tensors, graph, *std::exchange(logits, nullptr));
  }

 private:
  const llama_model& model_;
  const Windows& windows_;
  std::optional<StateGraph> states_;
  std::optional<ExactYarn> yarn_;
  DeviceLogits* logits_;
};

}  // namespace plateau
