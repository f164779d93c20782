// Each kind of model gives llama.cpp's own logits with our page tables, with padded steps, and with our
// kernels.
#include "test/llama/rig.h"

namespace plateau {
namespace {

struct Case {
  const char* model;
  bool paged_attention;
  bool batch_invariant;
  // Of the logits' mean difference, over their mean size. Our codes round inputs another way than ggml does,
  // and random weights with sharp attention magnify that to a few percent.
  double tolerance;
};

class Architecture : public testing::TestWithParam<Case> {};

TEST_P(Architecture, GivesLlamaCppsOwnLogits) {
  const Case& expected = GetParam();
  LlamaRig stock(expected.model, Parts::kStock);
  const std::vector<float> reference = logits_of_a_busy_run(stock);
  for (const Parts parts : {Parts::kPageTables, Parts::kPaddedPageTables, Parts::kPageTablesAndKernels}) {
    LlamaRig rig(expected.model, parts);
    Stepper& stepper = rig.ours();
    const bool has_kernels = parts == Parts::kPageTablesAndKernels;
    EXPECT_TRUE(stepper.has_page_tables());
    EXPECT_EQ(stepper.has_paged_attention(), has_kernels && expected.paged_attention);
    EXPECT_EQ(stepper.is_batch_invariant(*stepper.reserve(rig.shape)),
              has_kernels && expected.batch_invariant);
    const double difference = relative_difference(reference, logits_of_a_busy_run(rig));
    EXPECT_LT(difference, expected.tolerance) << (has_kernels ? "with kernels" : "with a mask");
  }
}

class InvariantArchitecture : public Architecture {};

TEST_P(InvariantArchitecture, GivesATokenTheSameBitsInAnyStepOnAnyThreads) {
  LlamaRig crowded(GetParam().model, Parts::kPageTablesAndKernels, 3);
  const std::vector<float> together = crowded.decode(tokens_of(0, 0, 41) + tokens_of(1, 0, 23));
  LlamaRig alone(GetParam().model, Parts::kPageTablesAndKernels, 1);
  std::vector<float> apart;
  for (int at = 0; at < 41; ++at) apart = apart + alone.decode(tokens_of(0, at, at + 1));
  EXPECT_TRUE(apart + alone.decode(tokens_of(1, 0, 23)) == together);
}

constexpr double kFloats = 0.002;
// ggml rounds the inputs of 16-bit weights to their type.
constexpr double kHalves = 0.02;
constexpr double kQuantized = 0.08;
const std::vector<Case> kInvariant{
    {"llama", true, true, kQuantized},
    {"q4_0", true, true, kQuantized},
    {"q4_1", true, true, kQuantized},
    {"experts", true, true, kQuantized},
    {"gemma2", true, true, kQuantized},
    {"sinks", true, true, kQuantized},
    {"gemma4", true, true, kQuantized},
    {"q4_k_m", true, true, kQuantized},
    {"q5_k_m", true, true, kQuantized},
    {"iq4_xs", true, true, kQuantized},
    {"mxfp4_experts", true, true, kQuantized},
    {"floats", true, true, kFloats},
    {"f16", true, true, kHalves},
    {"bf16", true, true, kHalves},
    {"gemma4_experts", true, true, kFloats},
};
const std::vector<Case> kOthers{
    {"q3_k_m", true, false, kQuantized}, {"latent", true, false, kFloats},
    {"alibi", false, false, kFloats},    {"odd_heads", false, false, kQuantized},
    {"t5", false, false, kQuantized},
};
const auto kName = [](const auto& info) { return std::string(info.param.model); };

INSTANTIATE_TEST_SUITE_P(All, Architecture, testing::ValuesIn(kInvariant + kOthers), kName);
INSTANTIATE_TEST_SUITE_P(All, InvariantArchitecture, testing::ValuesIn(kInvariant), kName);

}  // namespace
}  // namespace plateau
