// The CUDA kernel on the graphs that llama.cpp really builds, with padded steps. The graphs run on the CPU.
// After each attention node, the emulator gets the arguments that a GPU would, and must give that node's
// result.
#include "llama/internals/cuda_attention.h"

#include <llama-context.h>
#include <llama-model.h>

#include "llama/internals/cell_inputs.h"
#include "llama/internals/paged_memory.h"
#include "test/cuda/emulated_attention.h"
#include "test/llama/rig.h"

namespace plateau {
namespace {

std::optional<cuda::StepPlan::Limits> limits_of(LlamaRig& rig) {
  return CudaAttention::limits_of(*rig.context->get_gf_res_reserve()->get_gf());
}

struct Case {
  const char* model;
  // In the busy run. A hybrid's steps are split.
  int passes;
};

class CudaArchitecture : public testing::TestWithParam<Case> {};

TEST_P(CudaArchitecture, GivesEachAttentionNodesResult) {
  cuda::StepPlan::Limits limits{};
  int compared = 0;
  LlamaRig rig(GetParam().model, Parts::kPaddedPageTables, 1, [&](LlamaRig& rig, const ggml_tensor& node) {
    const auto arguments =
        CudaAttention::arguments_of(node, [&](int layer) { return Windows(*rig.model).of_layer(layer); });
    if (!arguments) return;
    const std::span<const TokenRun> runs = dynamic_cast<PagedMemory&>(*rig.memory()).runs();
    const std::vector<float> outputs = cuda::emulate_attention(limits, runs, *arguments);
    EXPECT_TRUE(std::ranges::all_of(outputs, [](float output) { return std::isfinite(output); }));
    // Padding has the pool's first cell, and its results need only be finite.
    const auto padding = std::ranges::find_if(runs, [](const TokenRun& run) { return run.cells[0] == 0; });
    const int64_t tokens = padding == runs.end() ? node.ne[2] : padding->first_token;
    ASSERT_GT(tokens, node.ne[2] / 2);
    const auto* expected = static_cast<const float*>(node.data);
    EXPECT_LT(relative_difference({expected, expected + tokens * node.ne[0] * node.ne[1]}, outputs), 0.005);
    ++compared;
  });
  limits = limits_of(rig).value_or(limits);
  ASSERT_GT(limits.heads, 0);
  limits.sequences = rig.shape.sequences() + 1;
  limits.positions = LlamaRig::kShape.context;
  limits.step_tokens = LlamaRig::kShape.step_tokens;
  limits.least_piece = 64;
  logits_of_a_busy_run(rig);
  EXPECT_EQ(compared, 2 * GetParam().passes);
}

INSTANTIATE_TEST_SUITE_P(All, CudaArchitecture,
                         testing::Values(Case{"heads_128", 22}, Case{"gemma2_256", 22}, Case{"sinks_64", 22},
                                         Case{"qwen35", 29}),
                         [](const auto& info) { return std::string(info.param.model); });

TEST(CudaAttention, LeavesOtherKindsOfAttentionToLlamaCpp) {
  for (const char* model : {"llama", "latent", "alibi", "t5"}) {
    LlamaRig rig(model, Parts::kStock);
    EXPECT_FALSE(limits_of(rig)) << model;
  }
}

}  // namespace
}  // namespace plateau
