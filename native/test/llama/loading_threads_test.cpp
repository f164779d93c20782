#include "llama/internals/loading_threads.h"

#include <ggml-cpp.h>
#include <llama-model.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <span>

#include "rig.h"

namespace plateau {
namespace {

TEST(LoadingThreads, ReadEveryWeightAsLlamaCppDoesWhereverBlocksAreCut) {
  std::mt19937 random(1);
  for (const bool panels : {false, true}) {
    const llama_model_ptr stock = load_model("llama", panels);
    for (int round = 0; round < 8; ++round) {
      const LoadingThreads threads(1 + round % 4, size_t{100} + random() % (size_t{256} << (2 * round)));
      const llama_model_ptr ours = load_model("llama", panels);
      size_t bytes = 0;
      for (const auto& [name, tensor] : stock->tensors_by_name) {
        bytes += ggml_nbytes(tensor);
        ASSERT_EQ(std::memcmp(tensor->data, ours->get_tensor(name.c_str())->data, ggml_nbytes(tensor)), 0)
            << name;
      }
      EXPECT_EQ(threads.read_bytes(), bytes);
    }
  }
}

TEST(LoadingThreads, StopWhenTheLoadIsCancelled) {
  const std::string path = model_path("llama");
  const LoadingThreads threads(3, 4096);
  llama_model_params params = llama_model_default_params();
  params.load_mode = LLAMA_LOAD_MODE_NONE;
  params.progress_callback = [](float, void*) { return false; };
  EXPECT_EQ(llama_model_load_from_file(path.c_str(), params), nullptr);
  EXPECT_EQ(threads.read_bytes(), 0U);
}

TEST(LoadingThreads, ClearAllOfABuffer) {
  start_backend(LLAMA_LIBRARIES);
  std::mt19937 random(2);
  for (int round = 0; round < 100; ++round) {
    const size_t bytes = 1 + random() % 100'000;
    const LoadingThreads threads(1 + round % 5, 1 + random() % 20'000);
    const ggml_backend_buffer_ptr buffer(
        ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), bytes));
    ggml_backend_buffer_clear(buffer.get(), round + 1);
    const std::span cleared(static_cast<char*>(ggml_backend_buffer_get_base(buffer.get())), bytes);
    EXPECT_EQ(static_cast<size_t>(std::ranges::count(cleared, round + 1)), bytes);
    EXPECT_EQ(threads.cleared_bytes(), bytes);
  }
}

}  // namespace
}  // namespace plateau
