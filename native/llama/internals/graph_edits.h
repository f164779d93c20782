// What we change in a decoder's graphs as llama.cpp builds them, on any device. Most models need none of it.
#pragma once

#include <optional>

#include "llama/internals/build_hook.h"
#include "llama/internals/exact_yarn.h"
#include "llama/internals/state_graph.h"
#include "llama/internals/windows.h"

namespace plateau {

class GraphEdits final : public BuildHook::Editor {
 public:
  // `states` is set if the model has them.
  GraphEdits(const llama_model& model, const Windows& windows, std::optional<StateGraph> states)
      : model_(model), windows_(windows), states_(std::move(states)) {
    if (ExactYarn::is_wanted_by(model)) yarn_.emplace();
  }

  // Keep the result for as long as llama.cpp may build a graph.
  std::optional<BuildHook> hook() {
    if (!states_ && !windows_.are_added() && !yarn_) return std::nullopt;
    return std::make_optional<BuildHook>(model_, *this);
  }

  void edit(ggml_context& tensors, ggml_cgraph& graph) override {
    if (states_) states_->edit(tensors, graph);
    if (windows_.are_added()) windows_.add_mask(tensors, graph);
    if (yarn_) yarn_->edit(graph);
  }

 private:
  const llama_model& model_;
  const Windows& windows_;
  std::optional<StateGraph> states_;
  std::optional<ExactYarn> yarn_;
};

}  // namespace plateau
