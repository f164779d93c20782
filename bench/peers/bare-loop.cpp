// The least that can run a workload on llama.cpp: continuous batching over a unified KV pool, greedy, with no
// queue, no text and no sharing. Reads its work as JSON on standard input, and prints its figures.
#include <ggml-backend.h>
#include <llama.h>
#include <sys/resource.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <iostream>
#include <nlohmann/json.hpp>
#include <vector>

namespace {

constexpr int kStepTokens = 256;

struct Job {
  std::vector<llama_token> tokens;
  int to_generate = 0;
  int fed = 0;
  int logits_index = -1;
};

void feed(llama_batch& batch, Job& job, int slot) {
  for (; job.fed < std::ssize(job.tokens) && batch.n_tokens < kStepTokens; ++job.fed) {
    const int at = batch.n_tokens++;
    batch.token[at] = job.tokens[job.fed];
    batch.pos[at] = job.fed;
    batch.n_seq_id[at] = 1;
    batch.seq_id[at][0] = slot;
    batch.logits[at] = job.fed + 1 == std::ssize(job.tokens) ? 1 : 0;
    if (batch.logits[at] != 0) job.logits_index = at;
  }
}

void run(llama_context* context, std::deque<Job> waiting) {
  const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(context)));
  std::vector<Job> slots(llama_n_seq_max(context));
  llama_batch batch = llama_batch_init(kStepTokens, 0, 1);
  for (;; batch.n_tokens = 0) {
    for (int slot = 0; slot < std::ssize(slots); ++slot) {
      if (slots[slot].fed + 1 == std::ssize(slots[slot].tokens)) feed(batch, slots[slot], slot);
    }
    for (int slot = 0; slot < std::ssize(slots); ++slot) {
      if (slots[slot].to_generate == 0 && !waiting.empty()) {
        slots[slot] = waiting.front();
        waiting.pop_front();
      }
      feed(batch, slots[slot], slot);
    }
    if (batch.n_tokens == 0) break;
    if (llama_decode(context, batch) != 0) std::abort();
    for (int slot = 0; slot < std::ssize(slots); ++slot) {
      Job& job = slots[slot];
      if (job.logits_index < 0) continue;
      const float* logits = llama_get_logits_ith(context, std::exchange(job.logits_index, -1));
      job.tokens.push_back(static_cast<llama_token>(std::max_element(logits, logits + vocabulary) - logits));
      if (--job.to_generate > 0) continue;
      job = {};
      llama_memory_seq_rm(llama_get_memory(context), slot, 0, -1);
    }
  }
  llama_batch_free(batch);
}

void measure(const nlohmann::json& work) {
  llama_model* model =
      llama_model_load_from_file(work["model"].get<std::string>().c_str(), llama_model_default_params());
  llama_context_params params = llama_context_default_params();
  params.n_seq_max = work["slots"];
  params.n_ctx = params.n_seq_max * work["slotTokens"].get<int>();
  params.n_batch = params.n_ubatch = kStepTokens;
  params.n_threads = params.n_threads_batch = work["threads"];
  params.kv_unified = true;
  llama_context* context = llama_init_from_model(model, params);

  std::deque<Job> jobs;
  int computed = 0;
  int generated = 0;
  for (const auto& job : work["jobs"]) {
    const std::string prompt = job["prompt"];
    const auto bytes = static_cast<int>(prompt.size());
    std::vector<llama_token> tokens(bytes);
    tokens.resize(llama_tokenize(llama_model_get_vocab(model), prompt.data(), bytes, tokens.data(), bytes,
                                 false, true));
    jobs.push_back({tokens, job["max_tokens"]});
    computed += static_cast<int>(tokens.size());
    generated += jobs.back().to_generate;
  }
  run(context, {{{1, 2}, 2}});
  const auto start = std::chrono::steady_clock::now();
  run(context, jobs);
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::cout << nlohmann::json{{"seconds", taken.count()},
                              {"computed", computed},
                              {"generated", generated},
                              {"peakBytes", 1024 * usage.ru_maxrss}};
}

}  // namespace

// The argument is the folder of ggml's back ends.
int main(int /*count*/, char** arguments) try {
  llama_log_set([](ggml_log_level, const char*, void*) {}, nullptr);
  ggml_backend_load_all_from_path(arguments[1]);
  measure(nlohmann::json::parse(std::cin));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
