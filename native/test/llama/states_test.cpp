// Hybrid and recurrent models, whose states we keep in fixed rows: in place with our kernels, and otherwise
// by llama.cpp's operations in a split step.
#include <llama-context.h>
#include <llama-model.h>

#include "llama/internals/members.h"
#include "llama/internals/nodes.h"
#include "llama/internals/state_graph.h"
#include "test/llama/rig.h"

namespace plateau {
namespace {

constexpr std::array kOurParts{Parts::kPageTables, Parts::kPaddedPageTables, Parts::kPageTablesAndKernels};

// The sequences advance by `tokens` each, from the positions that they hold.
std::vector<float> advance(LlamaRig& rig, const std::vector<std::pair<SequenceId, int>>& pieces) {
  std::vector<StepToken> step;
  for (const auto& [id, tokens] : pieces) {
    const int held = llama_memory_seq_pos_max(rig.memory(), id) + 1;
    step = step + tokens_of(id, held, held + tokens);
  }
  return rig.decode(step);
}

// Prompts and single tokens in any order, sequences that sit steps out, forks, a rewind and a reused row.
std::vector<float> logits_of_a_mixed_run(LlamaRig& rig) {
  std::vector<float> logits = advance(rig, {{2, 11}, {0, 21}});
  for (const SequenceId id : {1, 3, 4, 5, 6, 7, 8, 9}) rig.fork(0, id);
  const auto then = [&](const std::vector<std::pair<SequenceId, int>>& pieces) {
    logits = logits + advance(rig, pieces);
  };
  then({{7, 1}, {1, 27}, {2, 1}, {4, 2}, {0, 1}});
  for (int step = 0; step < 4; ++step) then({{8, 1}, {0, 1}, {2, 1}});
  for (int step = 0; step < 2; ++step) then({{1, 1}, {7, 1}, {4, 1}});
  rig.end(0);
  rig.end(1);
  rig.fork(5, 1);
  then({{1, 3}, {2, 31}, {0, 30}});
  then({{9, 1}, {8, 1}, {7, 1}, {6, 1}, {5, 1}, {4, 1}, {3, 1}, {2, 1}, {1, 1}, {0, 1}});
  then({{3, 1}});
  return logits;
}

ggml_tensor* first_states(LlamaRig& rig) {
  ggml_cgraph& graph = *step_graph_of(*rig.context).get_gf();
  for (ggml_tensor* node : nodes_of(graph)) {
    for (ggml_tensor* source : node->src) {
      if (is_state(source) && source->view_src == nullptr) return source;
    }
  }
  throw std::logic_error("The graph reads no state.");
}

struct Case {
  const char* model;
  bool in_place;
};

class Hybrid : public testing::TestWithParam<Case> {};

// In F32, so that only the order of sums differs. A lost state is an error of a tenth or more.
TEST_P(Hybrid, GivesLlamaCppsOwnLogitsInBuffersThatNeverGrow) {
  LlamaRig stock(GetParam().model, Parts::kStock);
  const std::vector<float> reference = logits_of_a_mixed_run(stock);
  for (const Parts parts : kOurParts) {
    SCOPED_TRACE(static_cast<int>(parts));
    LlamaRig rig(GetParam().model, parts);
    const bool has_kernels = parts == Parts::kPageTablesAndKernels;
    EXPECT_EQ(rig.ours().has_paged_attention(), has_kernels);
    EXPECT_EQ(rig.ours().needs_split_steps(), !(has_kernels && GetParam().in_place));
    const int64_t reserved = buffer_uses(*rig.context).at(0).compute_bytes;
    EXPECT_LT(relative_difference(reference, logits_of_a_mixed_run(rig)), 0.002);
    EXPECT_EQ(buffer_uses(*rig.context).at(0).compute_bytes, reserved);
  }
}

TEST_P(Hybrid, NeedsItsStateToGiveThem) {
  LlamaRig rig(GetParam().model, Parts::kPageTablesAndKernels);
  advance(rig, {{0, 21}});
  rig.fork(0, 1);
  const std::vector<float> kept = rig.decode({{7, 21, 0, true}});
  rig.ours().zero_state(1);
  EXPECT_GT(relative_difference(kept, rig.decode({{7, 21, 1, true}})), 0.05);
}

TEST_P(Hybrid, KeepsANaNInItsOwnRowUntilThatIsZeroed) {
  for (const Parts parts : kOurParts) {
    SCOPED_TRACE(static_cast<int>(parts));
    LlamaRig rig(GetParam().model, parts);
    const std::vector<float> clean = advance(rig, {{3, 8}});
    const ggml_tensor* states = first_states(rig);
    std::fill_n(static_cast<float*>(states->data) + 3 * states->ne[0], states->ne[0], NAN);
    EXPECT_TRUE(std::isnan(advance(rig, {{3, 1}, {6, 1}, {1, 1}})[0]));
    for (SequenceId id = 0; id < rig.shape.sequences(); ++id)
      EXPECT_EQ(rig.ours().state_is_zero(id), id != 3 && id != 6 && id != 1) << id;
    const std::span neighbour(static_cast<float*>(states->data) + 6 * states->ne[0], states->ne[0]);
    EXPECT_TRUE(std::ranges::all_of(neighbour, [](float value) { return std::isfinite(value); }));
    rig.end(3);
    EXPECT_TRUE(rig.ours().state_is_zero(3));
    // llama.cpp's attention may still meet the NaN in a cell that it masks, so the engine erases the pool.
    if (!rig.ours().has_paged_attention()) llama_memory_clear(rig.memory(), true);
    EXPECT_TRUE(advance(rig, {{3, 8}}) == clean);
  }
}

class InPlaceHybrid : public Hybrid {};

TEST_P(InPlaceHybrid, GivesATokenTheSameBitsInAnyStepOnAnyThreads) {
  const std::string model = GetParam().model + std::string("_q8_0");
  LlamaRig crowded(model, Parts::kPageTablesAndKernels, 3);
  EXPECT_TRUE(crowded.ours().is_batch_invariant(*crowded.ours().reserve(crowded.shape)));
  const std::vector<float> together = advance(crowded, {{5, 41}, {2, 1}, {1, 22}});
  LlamaRig alone(model, Parts::kPageTablesAndKernels, 1);
  std::vector<float> apart;
  for (int at = 0; at < 41; ++at) apart = apart + advance(alone, {{5, 1}});
  for (const auto& piece : {std::pair{2, 1}, {1, 2}, {1, 20}}) apart = apart + advance(alone, {piece});
  EXPECT_TRUE(apart == together);
}

TEST_P(InPlaceHybrid, RunsAnyMixInOneGraphThatCopiesNoState) {
  LlamaRig rig(GetParam().model, Parts::kPageTablesAndKernels);
  advance(rig, {{0, 6}});
  advance(rig, {{4, 3}, {0, 1}, {9, 2}});
  advance(rig, {{9, 1}, {1, 5}});
  EXPECT_EQ(llama_perf_context(rig.context.get()).n_reused, 2);
  for (const ggml_tensor* node : nodes_of(*step_graph_of(*rig.context).get_gf())) {
    EXPECT_NE(node->op, GGML_OP_CONCAT) << node->name;
    EXPECT_TRUE(!runs(*node) || !reads(*node, is_state) || node->op == GGML_OP_CUSTOM) << node->name;
  }
}

const std::vector<Case> kInPlace{
    {"qwen35", true},     {"qwen35moe", true},      {"qwen3next", true},     {"lfm2", true},
    {"lfm2moe", true},    {"lfm3", true},           {"granitehybrid", true}, {"granitehybrid_experts", true},
    {"nemotron_h", true}, {"nemotron_h_moe", true}, {"falcon_h1", true},     {"mamba2", true},
};
const std::vector<Case> kByCopy{{"mamba", false}, {"jamba", false}};
const auto kName = [](const auto& info) { return std::string(info.param.model); };

INSTANTIATE_TEST_SUITE_P(All, Hybrid, testing::ValuesIn(kInPlace + kByCopy), kName);
INSTANTIATE_TEST_SUITE_P(All, InPlaceHybrid, testing::ValuesIn(kInPlace), kName);

TEST(HybridAdapter, GivesLlamaCppsOwnLogits) {
  const auto adapted = [](Parts parts) {
    LlamaRig rig("qwen35", parts);
    switch_adapter(*rig.context,
                   llama_adapter_lora_init(rig.model.get(), model_path("qwen35_adapter").c_str()));
    EXPECT_TRUE(!rig.stepper || rig.ours().reserve(rig.shape) != nullptr);
    return logits_of_a_mixed_run(rig);
  };
  const std::vector<float> reference = adapted(Parts::kStock);
  LlamaRig plain("qwen35", Parts::kStock);
  EXPECT_GT(relative_difference(reference, logits_of_a_mixed_run(plain)), 0.05);
  for (const Parts parts : kOurParts) EXPECT_LT(relative_difference(reference, adapted(parts)), 0.002);
}

TEST(SplitStep, ReusesItsGraphForOtherSequences) {
  LlamaRig rig("qwen35", Parts::kPageTables);
  advance(rig, {{0, 1}, {1, 1}});
  advance(rig, {{7, 1}, {3, 1}});
  EXPECT_EQ(llama_perf_context(rig.context.get()).n_reused, 1);
}

TEST(StateRows, AreCountedApartFromTheCells) {
  LlamaRig rig("qwen35", Parts::kPageTablesAndKernels);
  // Two layers, each with three inputs of 512 channels and eight heads of 32 by 32.
  constexpr int64_t kRowBytes = 2 * (3 * 512 + 8 * 32 * 32) * sizeof(float);
  EXPECT_EQ(rig.ours().state_row_bytes(), kRowBytes);
  EXPECT_EQ(rig.ours().state_bytes(ggml_backend_cpu_buffer_type()), rig.shape.sequences() * kRowBytes);
}

TEST(StateGraph, RefusesAStoreThatNoKnownRecurrenceMade) {
  const LlamaRig rig("qwen35", Parts::kStock);
  ggml_cgraph& graph = *rig.context->get_gf_res_reserve()->get_gf();
  EXPECT_TRUE(StateGraph::can_edit(graph));
  (*std::ranges::find(nodes_of(graph), GGML_OP_GATED_DELTA_NET, &ggml_tensor::op))->op = GGML_OP_RWKV_WKV7;
  EXPECT_FALSE(StateGraph::can_edit(graph));
}

TEST(Stepper, RefusesAHybridWhoseTokensSeeAhead) {
  const LlamaRig rig("lfm2", Parts::kStock);
  llama_set_causal_attn(rig.context.get(), false);
  EXPECT_THROW(Stepper(*rig.context, rig.shape, {}), UnsupportedArchitecture);
}

}  // namespace
}  // namespace plateau
