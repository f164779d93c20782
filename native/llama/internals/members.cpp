#include "llama/internals/members.h"

#include <ggml-backend-impl.h>
#include <llama-adapter.h>
#include <llama-context.h>
#include <llama-ext.h>
#include <llama-model.h>
#include <llama-vocab.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/check.h"
#include "cpu/huge_pages.h"
#include "llama/internals/loading_threads.h"
#include "llama/internals/nodes.h"
#include "llama/internals/private_member.h"

namespace plateau {
namespace {

EXPOSE_MEMBER(wants_new_scheduler, llama_context, bool, sched_need_reserve);
EXPOSE_MEMBER(memory_member, llama_context, llama_memory_ptr, memory);
// One for steps that ask for no output, and one for the rest.
using StepGraphs = std::array<llm_graph_result_ptr, 2>;
EXPOSE_MEMBER(step_graphs, llama_context, StepGraphs, gf_res_prev);
EXPOSE_MEMBER(output_count, llama_context, uint32_t, n_outputs);

}  // namespace

std::vector<BufferUse> buffer_uses(const llama_context& context) {
  std::vector<BufferUse> uses;
  for (const auto& [type, bytes] : llama_get_memory_breakdown(&context)) {
    uses.push_back({type, static_cast<int64_t>(bytes.model), static_cast<int64_t>(bytes.context),
                    static_cast<int64_t>(bytes.compute)});
  }
  return uses;
}

std::vector<ggml_backend_buffer_t> buffers_of(const llama_adapter_lora& adapter) {
  std::vector<ggml_backend_buffer_t> buffers;
  buffers.reserve(adapter.bufs.size());
  for (const auto& buffer : adapter.bufs) buffers.push_back(buffer.get());
  return buffers;
}

int64_t widest_kv_row(const llama_model& model) {
  return std::max(model.hparams.n_embd_k_gqa_max(), model.hparams.n_embd_v_gqa_max());
}

ggml_backend_sched_t scheduler_of(const llama_context& context) { return context.get_sched(); }

std::vector<ggml_backend_t> backends_of(const llama_context& context) {
  std::vector<ggml_backend_t> backends(ggml_backend_sched_get_n_backends(context.get_sched()));
  for (int index = 0; index < std::ssize(backends); ++index)
    backends[index] = ggml_backend_sched_get_backend(context.get_sched(), index);
  return backends;
}

std::vector<llama_token> tokenize_text(const llama_vocab& vocab, const std::string& text) {
  return vocab.tokenize(text, /*add_special=*/false, /*parse_special=*/false);
}

const std::string& piece_of(const llama_vocab& vocab, llama_token token) {
  return vocab.token_to_piece(token);
}

bool has_space_prefix(const llama_vocab& vocab) { return vocab.get_add_space_prefix(); }

void allocate_in_huge_pages() {
  auto& allocate = ggml_backend_cpu_buffer_type()->iface.alloc_buffer;
  static const auto original = allocate;
  allocate = [](ggml_backend_buffer_type_t type, size_t bytes) {
    ggml_backend_buffer_t buffer = original(type, bytes);
    if (buffer == nullptr) return buffer;
    prefer_huge_pages(ggml_backend_buffer_get_base(buffer), bytes);
    buffer->iface.clear = LoadingThreads::clear;
    return buffer;
  };
}

ggml_cgraph* reserve_graph(llama_context& context, int tokens, int sequences, int outputs) {
  return llama_graph_reserve(&context, tokens, sequences, outputs);
}

bool reads_kv_cache(llama_context& context) {
  return std::ranges::any_of(nodes_of(*context.get_gf_res_reserve()->get_gf()),
                             [](const ggml_tensor* node) { return reads(*node, is_cache); });
}

// llama.cpp would free the scheduler with its buffers, and make them again, in case the graph has outgrown
// it. Ours has room, since every adapter is loaded before the context. Freeing a buffer between steps also
// crashes the software Vulkan device of Mesa 22.3.
void switch_adapter(llama_context& context, llama_adapter_lora* adapter) {
  float scale = 1;
  llama_set_adapters_lora(&context, &adapter, adapter != nullptr ? 1 : 0, &scale);
  check(std::exchange(wants_new_scheduler(context), false), "llama.cpp's library matches its headers");
}

llama_memory_ptr& memory_of(llama_context& context) { return memory_member(context); }

llm_graph_result& step_graph_of(llama_context& context) {
  return *step_graphs(context)[output_count(context) > 0 ? 1 : 0];
}

void set_output_count(llama_context& context, uint32_t outputs) { output_count(context) = outputs; }

void replace_scheduler(llama_context& context, int sequences) {
  uint32_t& most_sequences = const_cast<llama_cparams&>(context.get_cparams()).n_seq_max;
  const uint32_t before = std::exchange(most_sequences, sequences);
  wants_new_scheduler(context) = true;
  context.sched_reserve();
  most_sequences = before;
}

}  // namespace plateau
