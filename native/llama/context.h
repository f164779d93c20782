// The engine's model, on a llama.cpp context with one unified KV pool.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "core/model.h"
#include "core/shape.h"
#include "cuda/padding.h"
#include "llama/weights.h"

struct llama_context;
struct ggml_backend;
struct ggml_threadpool;

namespace plateau {

class Batch;
class Stepper;

// What one device holds. src/protocol/plan.ts has the same parts.
struct Footprint {
  int64_t weights_bytes = 0;
  int64_t adapter_bytes = 0;
  int64_t kv_bytes = 0;
  int64_t compute_bytes = 0;
  int64_t logits_bytes = 0;
  int64_t scratch_bytes = 0;
  int64_t reserve_bytes = 0;
};

class Context final : public Model {
 public:
  // Completes the wanted shape with what llama.cpp and the model demand of it.
  // Throws if a buffer cannot be had. Once `abandoned` is set, a step on the CPU fails at once.
  Context(const Weights& weights, const Vocabulary& vocabulary, const Shape& wanted, int threads,
          const std::atomic<bool>& abandoned);
  ~Context() override;

  const Shape& shape() const { return shape_; }
  bool has_paged_attention() const;
  // Runs the widest step, or on CUDA every size of step, and makes every buffer resident.
  void rehearse();
  // For each device. The compute buffers are those of the largest graph so far.
  std::vector<Footprint> footprint() const;
  // The compute buffers and a GPU's scratch, as the last step left them. Any thread may ask.
  int64_t working_bytes(size_t device) const { return working_bytes_[device]; }

  const ModelTraits& traits() const override { return traits_; }
  const Vocabulary& vocabulary() const override { return vocabulary_; }
  bool encode(std::span<const EncoderInput> inputs, int adapter) override;
  bool decode(std::span<const StepToken> tokens, int adapter) override;
  std::span<const float> logits(int index) override;
  void share(SequenceId from, SequenceId to, int begin, int end) override;
  void truncate(SequenceId sequence, int begin) override;
  int cells_held(SequenceId sequence) const override;
  void clear() override;
  void erase() override;
  int64_t buffer_bytes() const override;

 private:
  void attach_threads(int threads);
  bool use_adapter(int adapter);
  bool reserve();
  bool touch_compute_buffers();
  bool rehearse_padded_sizes();
  size_t device_of(ggml_backend* backend) const;
  void note_working_bytes();

  const Weights& weights_;
  const Vocabulary& vocabulary_;
  const std::atomic<bool>& abandoned_;
  Shape shape_;
  ModelTraits traits_;
  int adapter_;
  // Set on CUDA, where steps are padded.
  std::optional<cuda::Padding> padding_;
  std::vector<std::atomic<int64_t>> working_bytes_;
  std::vector<ggml_backend*> backends_;
  std::unique_ptr<Batch> batch_;
  // The context goes first, since it uses these two.
  std::unique_ptr<Stepper> stepper_;
  std::shared_ptr<ggml_threadpool> threads_;
  std::unique_ptr<llama_context, void (*)(llama_context*)> context_;
};

}  // namespace plateau
