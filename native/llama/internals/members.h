// What Plateau needs of llama.cpp's objects, and its public API does not give.
#pragma once

#include <ggml-backend.h>
#include <llama.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

class llm_graph_result;

namespace plateau {

struct BufferUse {
  ggml_backend_buffer_type_t type;
  int64_t weights_bytes;
  int64_t kv_bytes;
  int64_t compute_bytes;
};

// Also right for a model that has no tensor data.
std::vector<BufferUse> buffer_uses(const llama_context& context);
std::vector<ggml_backend_buffer_t> buffers_of(const llama_adapter_lora& adapter);
// The most values in one token's keys, or values, in any layer.
int64_t widest_kv_row(const llama_model& model);
ggml_backend_sched_t scheduler_of(const llama_context& context);
// The GPUs' in order, and last the CPU's.
std::vector<ggml_backend_t> backends_of(const llama_context& context);

// The public calls want a buffer of a size that must be guessed.
std::vector<llama_token> tokenize_text(const llama_vocab& vocab, const std::string& text);
const std::string& piece_of(const llama_vocab& vocab, llama_token token);
bool has_space_prefix(const llama_vocab& vocab);

// Has ggml ask for huge pages for its large buffers on the host, before it first touches them, and lets
// LoadingThreads clear those buffers. Call it once.
void allocate_in_huge_pages();

// Lays out a step's graph, and grows the compute buffers to hold it. Null on failure.
ggml_cgraph* reserve_graph(llama_context& context, int tokens, int sequences, int outputs);
bool reads_kv_cache(llama_context& context);
// `adapter` may be null, for none, and must differ from the one in use. Reserve a graph before the next step.
void switch_adapter(llama_context& context, llama_adapter_lora* adapter);

// The rest is for this folder alone.

std::unique_ptr<llama_memory_i>& memory_of(llama_context& context);
// The graph of the step that is running, or that ran last.
llm_graph_result& step_graph_of(llama_context& context);
// For a step that does not go through llama_decode or llama_encode, which would count them.
void set_output_count(llama_context& context, uint32_t outputs);
// Frees the compute buffers, and sizes them again for the present memory and a step of that many sequences.
void replace_scheduler(llama_context& context, int sequences);

}  // namespace plateau
