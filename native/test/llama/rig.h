// A real llama.cpp context on a generated model, either as llama.cpp has it or with our parts in place.
// scripts/test-native.js makes the models, and passes their folder in MODELS.
#pragma once

#include <gtest/gtest.h>
#include <llama-cpp.h>

#include <cstdlib>
#include <optional>
#include <string>
#include <vector>

#include "llama/backend.h"
#include "llama/batch.h"
#include "llama/internals/panel_buffer.h"
#include "llama/internals/stepper.h"

namespace plateau {

enum class Parts : uint8_t { kStock, kPageTables, kPageTablesAndKernels };

inline std::string model_path(const std::string& name) {
  start_backend(LLAMA_LIBRARIES);
  const char* folder = std::getenv("MODELS");
  return std::string(folder != nullptr ? folder : ".") + "/" + name + ".gguf";
}

inline llama_model_ptr load_model(const std::string& name, bool panels) {
  const std::string path = model_path(name);
  offer_panel_buffers(panels);
  llama_model_params params = llama_model_default_params();
  params.load_mode = LLAMA_LOAD_MODE_NONE;
  params.use_extra_bufts = panels;
  llama_model_ptr model(llama_model_load_from_file(path.c_str(), params));
  if (!model) throw std::runtime_error(path + ": " + take_logged_error());
  pack_panels(*model);
  return model;
}

class LlamaRig {
 public:
  static constexpr Shape kShape{4, 128, 512, 64, 64, 0, true};

  LlamaRig(const std::string& name, Parts parts, int threads = 1)
      : model(load_model(name, parts == Parts::kPageTablesAndKernels)) {
    llama_context_params params = llama_context_default_params();
    params.n_ctx = kShape.kv_tokens;
    params.n_batch = params.n_ubatch = kShape.step_tokens;
    params.n_seq_max = kShape.sequences();
    params.n_threads = params.n_threads_batch = threads;
    params.kv_unified = params.swa_full = true;
    params.no_perf = false;
    context.reset(llama_init_from_model(model.get(), params));
    if (parts != Parts::kStock)
      stepper.emplace(*context, kShape, parts == Parts::kPageTables ? nullptr : chosen_cpu_kernels(),
                      threads);
  }

  // The logits of all the tokens, one after another.
  std::vector<float> decode(const std::vector<StepToken>& tokens) {
    batch.clear();
    for (const StepToken& token : tokens) batch.add(token.token, token.position, {&token.sequence, 1}, true);
    EXPECT_TRUE(stepper ? stepper->decode(batch.view()) : llama_decode(context.get(), batch.view()) == 0);
    const float* logits = llama_get_logits(context.get());
    return {logits, logits + tokens.size() * llama_vocab_n_tokens(llama_model_get_vocab(model.get()))};
  }

  void encode(const std::vector<SequenceId>& sequences) {
    batch.clear();
    for (int at = 0; at < 9; ++at) batch.add(10 + at, at, sequences, true);
    EXPECT_TRUE(stepper ? stepper->encode(batch.view()) : llama_encode(context.get(), batch.view()) == 0);
  }

  llama_memory_t memory() const { return llama_get_memory(context.get()); }

  llama_model_ptr model;
  std::optional<Stepper> stepper;
  llama_context_ptr context;
  Batch batch{static_cast<size_t>(kShape.step_tokens)};
};

// Positions [begin, end) of a sequence. Sequences agree on their first 21 tokens.
inline std::vector<StepToken> tokens_of(SequenceId id, int begin, int end) {
  std::vector<StepToken> tokens;
  for (int at = begin; at < end; ++at)
    tokens.push_back({(at * 37 + (at < 21 ? 0 : id * 101)) % 500, at, id, true});
  return tokens;
}

template <typename Item>
std::vector<Item> operator+(std::vector<Item> first, const std::vector<Item>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace plateau
