// Lets us edit a graph as soon as llama.cpp has built it, before it is given to devices or any memory. The
// graphs that size the compute buffers come here too, so the plan counts what the edited graph needs.
//
// A model builds its graphs in a virtual function. While a hook exists, the model has a copy of its table of
// virtual functions, in which ours stands in for that one.
#pragma once

#include <array>
#include <memory>

struct ggml_cgraph;
struct ggml_context;
struct ggml_tensor;
struct llama_model;
struct llm_graph_context;
struct llm_graph_params;

namespace plateau {

class BuildHook {
 public:
  class Editor {
   public:
    // New tensors go in `tensors`, which lasts as long as the graph. `logits` is null in an encoder's graph.
    // If it is set to null, llama.cpp copies none to the host.
    virtual void edit(ggml_context& tensors, ggml_cgraph& graph, ggml_tensor*& logits) = 0;

   protected:
    ~Editor() = default;
  };

  // For the length of one call that may build a decoder's graphs, on this thread.
  BuildHook(const llama_model& model, Editor& editor);
  ~BuildHook();
  BuildHook(const BuildHook&) = delete;
  BuildHook& operator=(const BuildHook&) = delete;

 private:
  // In the C++ ABI of GCC and Clang, the object's offset and its type come before the functions.
  static constexpr int kHeaderEntries = 2;
  static constexpr int kMostFunctions = 16;

  static std::unique_ptr<llm_graph_context> build(const llama_model& model, const llm_graph_params& params);

  const llama_model& model_;
  Editor& editor_;
  void* const* original_table_;
  std::array<void*, kHeaderEntries + kMostFunctions> table_{};
};

}  // namespace plateau
