// A preloaded library that makes llama.cpp crash, hang, fail or leak, so that the product needs no test
// hooks.
#include <dlfcn.h>
#include <llama.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <forward_list>
#include <fstream>
#include <string>
#include <vector>

namespace {

int setting(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? static_cast<int>(std::strtol(value, nullptr, 10)) : -1;
}

// Node opens addons privately, so RTLD_NEXT cannot see libllama.
template <typename Function>
Function* original(const char* name) {
  return reinterpret_cast<Function*>(dlsym(dlopen("libllama.v0.9.0.so", RTLD_LAZY | RTLD_NOLOAD), name));
}

bool loses_state = false;
ggml_cgraph* last_graph = nullptr;

// Zeroes the recurrent state of every sequence, in each layer that has one.
void lose_states(ggml_cgraph* graph) {
  static auto* const tensor_named = original<decltype(ggml_graph_get_tensor)>("ggml_graph_get_tensor");
  static auto* const fill = original<decltype(ggml_backend_tensor_memset)>("ggml_backend_tensor_memset");
  static auto* const bytes_of = original<decltype(ggml_nbytes)>("ggml_nbytes");
  constexpr int kMostLayers = 64;
  for (int layer = 0; layer < kMostLayers; ++layer) {
    for (const char* prefix : {"cache_r_l", "cache_s_l"}) {
      if (ggml_tensor* states = tensor_named(graph, (prefix + std::to_string(layer)).c_str()))
        fill(states, 0, 0, bytes_of(states));
    }
  }
}

bool holds(const llama_batch& batch, const char* token_setting) {
  return std::count(batch.token, batch.token + batch.n_tokens, setting(token_setting)) > 0;
}

// Holds the engine until the test lets it take one more step. The file's size is the number allowed to each
// process. The rehearsal, which decodes token 0, is not counted.
void wait_for_step_limit(const llama_batch& batch) {
  static uintmax_t steps = 0;
  const char* limit = std::getenv("FAULT_STEP_LIMIT_FILE");
  if (limit == nullptr || batch.token[0] == 0) return;
  ++steps;
  std::error_code missing;
  while (std::filesystem::file_size(limit, missing) < steps) usleep(2000);
}

// Adds a line with the process's id to the test's log, and never returns.
[[noreturn]] void hang(bool spins) {
  if (const char* log = std::getenv("FAULT_HANG_LOG")) std::ofstream(log, std::ios::app) << getpid() << '\n';
  for (volatile bool busy = spins;;) {
    if (!busy) pause();
  }
}

// Of that token alone: on the host, and where they were computed, since a GPU's rows are copied when asked
// for.
void spoil_logits(llama_context* context, const llama_batch& batch) {
  static auto* const logits_of = original<decltype(llama_get_logits_ith)>("llama_get_logits_ith");
  static auto* const tensor_named = original<decltype(ggml_graph_get_tensor)>("ggml_graph_get_tensor");
  static auto* const write = original<decltype(ggml_backend_tensor_set)>("ggml_backend_tensor_set");
  ggml_tensor* computed = tensor_named(last_graph, "result_output");
  for (int index = 0; index < batch.n_tokens; ++index) {
    if (batch.token[index] != setting("FAULT_NAN_ON_TOKEN") || batch.logits[index] == 0) continue;
    const float* logit = &(logits_of(context, index)[7] = NAN);
    const size_t row = std::count(batch.logits, batch.logits + index, 1);
    write(computed, logit, row * computed->nb[1] + 7 * sizeof(float), sizeof(float));
  }
}

}  // namespace

int32_t llama_decode(llama_context* ctx, llama_batch batch) {
  static auto* const decode = original<decltype(llama_decode)>("llama_decode");
  static std::forward_list<std::vector<char>> leaked;
  wait_for_step_limit(batch);
  if (holds(batch, "FAULT_CRASH_ON_TOKEN")) std::abort();
  if (holds(batch, "FAULT_HANG_ON_TOKEN")) hang(false);
  if (holds(batch, "FAULT_SPIN_ON_TOKEN")) hang(true);
  if (const int bytes = setting("FAULT_LEAK_BYTES_PER_STEP"); bytes > 0) leaked.emplace_front(bytes, 1);
  if (holds(batch, "FAULT_HOLD_100_MIB_ON_TOKEN") && leaked.empty()) leaked.emplace_front(100 << 20, 1);
  if (holds(batch, "FAULT_GROW_BUFFER_ON_TOKEN")) {
    // Wider than any step that the plan has room for.
    using Reserve = void*(llama_context*, uint32_t tokens, uint32_t sequences, uint32_t outputs);
    const uint32_t tokens = 4 * original<decltype(llama_n_batch)>("llama_n_batch")(ctx);
    original<Reserve>("_Z19llama_graph_reserveP13llama_contextjjj")(ctx, tokens, 1, 1);
  }
  loses_state = holds(batch, "FAULT_LOSE_STATE_ON_TOKEN");
  const int32_t status = decode(ctx, batch);
  if (holds(batch, "FAULT_NAN_ON_TOKEN")) spoil_logits(ctx, batch);
  return holds(batch, "FAULT_FAIL_ON_TOKEN") ? -3 : status;
}

ggml_status ggml_backend_sched_graph_compute_async(ggml_backend_sched_t sched, ggml_cgraph* graph) {
  static auto* const compute =
      original<decltype(ggml_backend_sched_graph_compute_async)>("ggml_backend_sched_graph_compute_async");
  last_graph = graph;
  if (loses_state) lose_states(graph);
  return compute(sched, graph);
}

bool llama_memory_seq_rm(llama_memory_t mem, llama_seq_id seq_id, llama_pos p0, llama_pos p1) {
  static auto* const remove = original<decltype(llama_memory_seq_rm)>("llama_memory_seq_rm");
  return setting("FAULT_LEAK_KV") > 0 || remove(mem, seq_id, p0, p1);
}
