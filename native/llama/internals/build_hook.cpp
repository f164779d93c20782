#include "llama/internals/build_hook.h"

#include <llama-graph.h>
#include <llama-model.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/check.h"

namespace plateau {
namespace {

thread_local BuildHook* current_hook = nullptr;

// A pointer to a virtual function holds its offset in the table, plus 1 on x86-64. This one is the last.
size_t builder_index() {
  return std::bit_cast<std::array<size_t, 2>>(&llama_model::build_arch_graph)[0] / sizeof(void*);
}

void* const* table_of(const llama_model& model) {
  void* const* table = nullptr;
  std::memcpy(static_cast<void*>(&table), static_cast<const void*>(&model), sizeof table);
  return table;
}

void set_table(const llama_model& model, void* const* table) {
  std::memcpy(const_cast<void*>(static_cast<const void*>(&model)), static_cast<void*>(&table), sizeof table);
}

}  // namespace

BuildHook::BuildHook(const llama_model& model, Editor& editor)
    : model_(model), editor_(editor), original_table_(table_of(model)) {
  check(builder_index() < kMostFunctions, "a model's virtual functions fit our copy of their table");
  std::copy(original_table_ - kHeaderEntries, original_table_ + builder_index(), table_.begin());
  table_[kHeaderEntries + builder_index()] = reinterpret_cast<void*>(build);
  set_table(model, &table_[kHeaderEntries]);
  current_hook = this;
}

BuildHook::~BuildHook() {
  set_table(model_, original_table_);
  current_hook = nullptr;
}

std::unique_ptr<llm_graph_context> BuildHook::build(const llama_model& model,
                                                    const llm_graph_params& params) {
  const auto original = reinterpret_cast<decltype(&build)>(current_hook->original_table_[builder_index()]);
  std::unique_ptr<llm_graph_context> built = original(model, params);
  // llama.cpp would add the last nodes only after this call.
  if (built->res->t_logits != nullptr) ggml_build_forward_expand(built->gf, built->res->t_logits);
  current_hook->editor_.edit(*built->ctx0, *built->gf, built->res->t_logits);
  return built;
}

}  // namespace plateau
