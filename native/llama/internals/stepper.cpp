#include "llama/internals/stepper.h"

#include <llama-context.h>
#include <llama-model.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "llama/internals/cpu_graph.h"
#include "llama/internals/graph_hook.h"
#include "llama/internals/members.h"
#include "llama/internals/paged_memory.h"
#include "llama/internals/repeat_skipper.h"

namespace plateau {

struct Stepper::State final : GraphHook::Listener {
  explicit State(llama_context& context) : context(context), hparams(context.get_model().hparams) {}

  void on_new_graph(const llm_graph_result& graph) override {
    new_graph = graph.get_gf();
    if (memory != nullptr) cell_inputs = CellInputs(graph, hparams);
  }

  void before_inputs() override { cell_inputs.hide(); }

  void after_inputs() override {
    cell_inputs.show();
    if (paged_attention && cpu)
      cpu->set_runs(memory->runs());
    else if (memory != nullptr)
      cell_inputs.write(memory->runs());

    ggml_cgraph* graph = std::exchange(new_graph, nullptr);
    if (graph == nullptr) return;
    if (skipper) skipper->skip_in(*graph, scheduler_of(context));
    if (cpu) cpu->replace_nodes(*graph, paged_attention ? &cell_inputs : nullptr);
  }

  llama_context& context;
  const llama_hparams& hparams;
  // The context owns it. Null if llama.cpp keeps its own cache.
  PagedMemory* memory = nullptr;
  std::optional<CpuGraph> cpu;
  bool paged_attention = false;
  size_t bytes = 0;
  std::optional<RepeatSkipper> skipper;
  CellInputs cell_inputs;
  // Built for this step, and not yet edited.
  ggml_cgraph* new_graph = nullptr;
};

Stepper::Stepper(llama_context& context, const Shape& shape, const CpuKernels* kernels, int threads)
    : state_(std::make_unique<State>(context)) {
  State& state = *state_;
  const llm_graph_result& widest = *context.get_gf_res_reserve();
  if (kernels != nullptr) {
    state.bytes +=
        state.cpu.emplace(*kernels, context.get_model(), *widest.get_gf(), shape.step_tokens, threads)
            .bytes();
  }
  if (!PagedMemory::can_replace(context)) return;

  // The rehearsal fills a whole step with one sequence, and an encoder-decoder's starts with a token of its
  // own.
  const PageTables::Size size{shape.sequences(), std::max(shape.context + 1, shape.step_tokens),
                              static_cast<int>(context.n_ctx())};
  state.bytes += PagedMemory::bytes_for(size, shape.step_tokens, state.hparams.is_swa_any() ? 2 : 1);
  auto memory = std::make_unique<PagedMemory>(std::move(memory_of(context)), size, shape.step_tokens);
  state.memory = memory.get();
  memory_of(context) = std::move(memory);

  state.paged_attention =
      state.cpu && CpuGraph::can_attend(*widest.get_gf(), CellInputs(widest, state.hparams));
  if (!state.paged_attention) return;
  state.memory->drop_masks();
  replace_scheduler(context);
}

Stepper::~Stepper() = default;

bool Stepper::decode(const llama_batch& batch) {
  const GraphHook hook(state_->context, *state_);
  return llama_decode(&state_->context, batch) == 0;
}

bool Stepper::encode(const llama_batch& batch) {
  const GraphHook hook(state_->context, *state_);
  return llama_encode(&state_->context, batch) == 0;
}

void Stepper::skip_repeats(bool skips) {
  state_->skipper = skips ? std::optional(RepeatSkipper()) : std::nullopt;
}

bool Stepper::has_page_tables() const { return state_->memory != nullptr; }
bool Stepper::has_paged_attention() const { return state_->paged_attention; }

bool Stepper::is_batch_invariant(ggml_cgraph& graph) const {
  const std::optional<CpuGraph>& cpu = state_->cpu;
  return state_->paged_attention && cpu && cpu->has_invariant_products(graph);
}

int64_t Stepper::bytes() const { return static_cast<int64_t>(state_->bytes); }

}  // namespace plateau
