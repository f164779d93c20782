// llama.cpp through its public API alone, with none of Plateau's code: the reference of `plateau check`, and
// a peer in benchmarks. It reads a task as JSON on standard input, and prints the result
// (src/check/plain-llama.ts).
#include <ggml-backend.h>
#include <llama-cpp.h>
#include <sys/resource.h>

#include <chrono>
#include <iostream>
#include <nlohmann/json.hpp>
#include <string>

#include "batch_loop.h"
#include "scoring.h"

namespace {

using nlohmann::json;

llama_model_ptr load_model(const json& task) {
  llama_model_params params = llama_model_default_params();
  // An empty list keeps a model off the GPU, where the default would use every one.
  ggml_backend_dev_t no_devices = nullptr;
  if (task["device"] == "cpu") params.devices = &no_devices;
  llama_model_ptr model(llama_model_load_from_file(task["model"].get<std::string>().c_str(), params));
  if (!model) throw std::runtime_error("The model did not load.");
  return model;
}

llama_context_ptr open_context(llama_model* model, const json& task) {
  llama_context_params params = llama_context_default_params();
  params.n_seq_max = task["slots"];
  params.n_ctx = params.n_seq_max * task["slotTokens"].get<int>();
  params.n_batch = params.n_ubatch = task["stepTokens"];
  params.n_threads = params.n_threads_batch = task["threads"];
  params.kv_unified = task.value("unifiedCache", false);
  // On the CPU, flash attention adds up values in 16 bits, which is too coarse for a reference.
  if (task["action"] != "time") params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
  params.embeddings = task["action"] == "embed";
  if (params.embeddings) params.pooling_type = LLAMA_POOLING_TYPE_MEAN;
  llama_context_ptr context(llama_init_from_model(model, params));
  if (!context) throw std::runtime_error("The cache did not fit.");
  return context;
}

json score_all(llama_model* model, llama_context* context, const json& task) {
  llama_adapter_lora* adapter = nullptr;
  if (task.contains("adapter")) {
    adapter = llama_adapter_lora_init(model, task["adapter"].get<std::string>().c_str());
    if (adapter == nullptr) throw std::runtime_error("The adapter did not load.");
  }
  json scores = json::array();
  for (const json& sequence : task["sequences"]) {
    float scale = 1;
    llama_set_adapters_lora(context, &adapter, sequence["adapted"] ? 1 : 0, &scale);
    scores.push_back(plain::score(context, sequence["prompt"], sequence["answer"]));
  }
  return scores;
}

json embed_all(llama_context* context, const json& task) {
  json vectors = json::array();
  for (const json& prompt : task["prompts"]) vectors.push_back(plain::embed(context, prompt));
  return vectors;
}

json time_jobs(llama_context* context, const json& task) {
  std::deque<plain::Job> jobs;
  for (const json& job : task["jobs"]) jobs.push_back({job["prompt"], job["maxTokens"]});
  // A device loads its kernels as they are first used. One whole prompt and a full batch of short jobs do
  // that.
  std::deque<plain::Job> warm_up(llama_n_seq_max(context), {{1}, 4});
  warm_up.front().tokens = jobs.at(0).tokens;
  plain::run_jobs(context, std::move(warm_up));

  const auto start = std::chrono::steady_clock::now();
  const plain::TokenCounts counts = plain::run_jobs(context, std::move(jobs));
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return {{"seconds", taken.count()},
          {"computed", counts.computed},
          {"generated", counts.generated},
          {"peakBytes", 1024 * usage.ru_maxrss}};
}

void log_errors(ggml_log_level level, const char* text, void* /*unused*/) {
  if (level == GGML_LOG_LEVEL_ERROR) std::cerr << text;
}

}  // namespace

int main() try {
  const json task = json::parse(std::cin);
  llama_log_set(log_errors, nullptr);
  ggml_backend_load_all_from_path(task["libraries"].get<std::string>().c_str());
  if (task.contains("plugin")) ggml_backend_load(task["plugin"].get<std::string>().c_str());
  if (task["device"] != "cpu" && !llama_supports_gpu_offload()) throw std::runtime_error("It found no GPU.");

  const llama_model_ptr model = load_model(task);
  const llama_context_ptr context = open_context(model.get(), task);
  if (task["action"] == "score")
    std::cout << score_all(model.get(), context.get(), task);
  else if (task["action"] == "embed")
    std::cout << embed_all(context.get(), task);
  else
    std::cout << time_jobs(context.get(), task);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
