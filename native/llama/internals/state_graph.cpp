#include "llama/internals/state_graph.h"

#include <ggml-impl.h>

#include <algorithm>

#include "llama/internals/nodes.h"
#include "llama/internals/recurrent_nodes.h"

namespace plateau {
namespace {

// The input that has a row's index for each of the step's sequences. Null if no layer has a state.
ggml_tensor* row_indices(ggml_cgraph& graph) { return ggml_graph_get_tensor(&graph, "rs_s_copy"); }

// Besides the store, llama.cpp scales a new sequence's row by 0, and copies the rows that are in the way. We
// give it no such rows (StateRows).
bool writes_states(const ggml_tensor& node) { return runs(node) && is_state(&node); }
bool is_store(const ggml_tensor& node) {
  return node.op == GGML_OP_CPY && is_state(&node) && !ggml_is_empty(&node);
}

ggml_tensor* store_by_index(ggml_context& tensors, const ggml_tensor& store, ggml_tensor* indices) {
  ggml_tensor* rows = store.view_src;
  ggml_tensor* states = store.src[0];
  states = ggml_is_contiguous(states) ? ggml_reshape_2d(&tensors, states, rows->ne[0], indices->ne[0])
                                      : ggml_cont_2d(&tensors, states, rows->ne[0], indices->ne[0]);
  ggml_tensor* node = ggml_set_rows(&tensors, rows, states, indices);
  node->flags |= GGML_TENSOR_FLAG_COMPUTE;
  return node;
}

// A graph also holds nodes that it does not compute, such as those for embeddings in place of tokens.
void fill(ggml_cgraph& graph, std::span<ggml_tensor*> nodes) {
  ggml_graph_clear(&graph);
  for (ggml_tensor* node : nodes) {
    const bool is_computed = (node->flags & GGML_TENSOR_FLAG_COMPUTE) != 0;
    (is_computed ? ggml_build_forward_expand : ggml_build_forward_order)(&graph, node);
  }
}

}  // namespace

bool StateGraph::can_edit(ggml_cgraph& graph) {
  const ggml_tensor* indices = row_indices(graph);
  if (indices == nullptr) return false;
  int unmatched = 0;
  for (const ggml_tensor* node : nodes_of(graph)) {
    unmatched += is_recurrence(*node) ? 1 : 0;
    if (!writes_states(*node) || ggml_is_empty(node) || node->op == GGML_OP_SCALE) continue;
    if (!is_store(*node) || ggml_nelements(node) != node->view_src->ne[0] * indices->ne[0]) return false;
    --unmatched;
  }
  return unmatched == 0;
}

bool StateGraph::suits_our_operations(ggml_cgraph& graph) {
  return std::ranges::all_of(nodes_of(graph), [](const ggml_tensor* node) {
    return !is_recurrence(*node) || can_update_in_place(*node);
  });
}

StateGraph::StateGraph(StateUpdate update, int most_nodes) : update_(update) {
  order_.resize(most_nodes);
  ends_.resize(most_nodes);
}

void StateGraph::edit(ggml_context& tensors, ggml_cgraph& graph) {
  ggml_tensor* indices = row_indices(graph);
  order_.clear();
  ends_.clear();
  for (int index = 0; index < graph.n_nodes; ++index) {
    if (update_ == StateUpdate::kInPlace) rewire_recurrence(graph, index);
    ggml_tensor* node = graph.nodes[index];
    if (writes_states(*node)) {
      if (update_ == StateUpdate::kInPlace || !is_store(*node)) continue;
      node = store_by_index(tensors, *node, indices);
    }
    order_.push_back(node);
    if (ggml_node_get_use_count(&graph, index) == 0) ends_.push_back(node);
  }
  rebuild(graph);
  // llama.cpp writes this input whether or not a node reads it.
  ggml_build_forward_order(&graph, indices);
}

// Drops the nodes that no end depends on any more. The rest keep their order, which back ends fuse by.
void StateGraph::rebuild(ggml_cgraph& graph) {
  fill(graph, ends_);
  std::erase_if(order_,
                [&](ggml_tensor* node) { return !ggml_hash_contains(&graph.visited_hash_set, node); });
  fill(graph, order_);
}

}  // namespace plateau
