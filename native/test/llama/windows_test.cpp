// The sliding windows that our importer's keys add to a model. llama.cpp has the code for Phi-3's windows but
// never turns it on, so that is the reference.
#include <llama-model.h>

#include "test/llama/rig.h"

namespace plateau {
namespace {

std::vector<float> with_llama_cpps_window(const char* name, int size, const std::vector<int>& layers) {
  llama_model_ptr model = load_model(name, false);
  model->hparams.swa_type = LLAMA_SWA_TYPE_STANDARD;
  model->hparams.n_swa = size;
  for (const int layer : layers) model->hparams.is_swa_impl[layer] = true;
  LlamaRig rig(std::move(model), Parts::kStock);
  return logits_of_a_busy_run(rig);
}

std::vector<float> with_our_keys(const char* name, Parts parts, const char* size, const char* layers) {
  llama_model_ptr model = load_model(name, parts == Parts::kPageTablesAndKernels);
  model->gguf_kv["plateau.sliding_window"] = size;
  model->gguf_kv["plateau.sliding_window_layers"] = layers;
  LlamaRig rig(std::move(model), parts);
  return logits_of_a_busy_run(rig);
}

TEST(Windows, AreAppliedToTheLayersThatTheKeysName) {
  for (const auto& [text, layers] : {std::pair{"1", std::vector{1}}, {"0,1", {0, 1}}}) {
    const std::vector<float> reference = with_llama_cpps_window("phi3", 12, layers);
    for (const Parts parts : {Parts::kPageTables, Parts::kPaddedPageTables, Parts::kPageTablesAndKernels}) {
      EXPECT_LT(relative_difference(reference, with_our_keys("phi3", parts, "12", text)), 0.002) << text;
      EXPECT_GT(relative_difference(reference, with_our_keys("phi3", parts, "13", text)), 0.02) << text;
    }
  }
}

TEST(Windows, RefuseMalformedKeys) {
  for (const auto& [size, layers] :
       {std::pair{"0", "0"}, {"", "0"}, {"4k", "0"}, {"12", ""}, {"12", "2"}, {"12", "0,,1"}, {"12", "-1"}}) {
    EXPECT_THROW(with_our_keys("phi3", Parts::kPageTables, size, layers), std::runtime_error)
        << size << layers;
  }
}

}  // namespace
}  // namespace plateau
