// Edits a hybrid model's graphs, so that each sequence's state stays in its own row.
//
// llama.cpp gathers a step's states into copies, advances those, and stores them in adjacent rows, moving
// other sequences' states out of the way. After our edit, either:
//
//   In place   Our operations update the rows. The gather and the store are gone, and a step can be any mix.
//   By copy    ggml's operations stay, and the store puts each state back in the row that it came from. They
//              need as many tokens of each sequence, so a step is split (llama/step_splitter.h).
#pragma once

#include <ggml.h>

#include <cstdint>
#include <vector>

namespace plateau {

enum class StateUpdate : uint8_t { kInPlace, kByCopy };

class StateGraph {
 public:
  // These two take a graph as llama.cpp built it. The first is whether each store to a state is the result of
  // a recurrence that we know.
  static bool can_edit(ggml_cgraph& graph);
  static bool suits_our_operations(ggml_cgraph& graph);

  // `most_nodes` is the capacity of a graph.
  StateGraph(StateUpdate update, int most_nodes);
  size_t bytes() const { return (order_.capacity() + ends_.capacity()) * sizeof(ggml_tensor*); }

  void edit(ggml_context& tensors, ggml_cgraph& graph);

 private:
  void rebuild(ggml_cgraph& graph);

  StateUpdate update_;
  // Of the graph that is being edited: its nodes, and those of them that no other reads.
  std::vector<ggml_tensor*> order_;
  std::vector<ggml_tensor*> ends_;
};

}  // namespace plateau
