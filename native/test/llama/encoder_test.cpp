// An encoder's steps, padded as they are on CUDA. The graphs run on the CPU.
#include "sampler/random.h"
#include "test/llama/rig.h"

namespace plateau {
namespace {

constexpr int kVectorWidth = 64;
constexpr Shape kShape{
    .slots = 4, .context = 64, .step_tokens = 64, .step_outputs = 4, .pooling = Pooling::kWholePrompt};

class Encoder {
 public:
  Encoder(llama_model& model, enum llama_pooling_type pooling, const cuda::Padding* padding) {
    llama_context_params params = llama_context_default_params();
    params.n_ctx = params.n_batch = params.n_ubatch = kShape.step_tokens;
    params.n_threads = params.n_threads_batch = 1;
    params.embeddings = true;
    params.pooling_type = pooling;
    params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    context_.reset(llama_init_from_model(&model, params));
    stepper_ = std::make_unique<Stepper>(*context_, kShape, Stepper::Parts{.padding = padding});
  }

  std::vector<float> vectors_of(const std::vector<StepToken>& step, size_t prompts) {
    EXPECT_TRUE(stepper_->encode_prompts(step));
    std::vector<float> vectors(prompts * kVectorWidth);
    stepper_->read_vectors(vectors);
    return vectors;
  }

 private:
  std::unique_ptr<Stepper> stepper_;
  llama_context_ptr context_;
};

TEST(Encoder, PaddingChangesNoVector) {
  const llama_model_ptr model = load_model("bert", false);
  const cuda::Padding padding(kShape, kShape.step_tokens);
  for (const auto pooling : {LLAMA_POOLING_TYPE_MEAN, LLAMA_POOLING_TYPE_CLS, LLAMA_POOLING_TYPE_LAST}) {
    Encoder plain(*model, pooling, nullptr);
    Encoder padded(*model, pooling, &padding);
    Random random(1, pooling);
    const auto up_to = [&](int most) { return 1 + static_cast<int>(random.uniform() * most); };
    for (int round = 0; round < 30; ++round) {
      const int prompts = up_to(kShape.slots);
      std::vector<StepToken> step;
      for (SequenceId id = 0; id < prompts; ++id) {
        for (int at = 0, length = up_to(kShape.step_tokens / prompts); at < length; ++at)
          step.push_back({up_to(255), at, id, false});
      }
      EXPECT_LT(relative_difference(plain.vectors_of(step, prompts), padded.vectors_of(step, prompts)), 1e-3)
          << prompts << " prompts of " << step.size() << " tokens";
    }
  }
}

}  // namespace
}  // namespace plateau
