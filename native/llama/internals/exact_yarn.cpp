#include "llama/internals/exact_yarn.h"

#include <ggml-impl.h>
#include <llama-model.h>

#include <algorithm>
#include <cmath>
#include <new>
#include <numbers>

#include "llama/internals/nodes.h"
#include "llama/internals/tensors.h"

namespace plateau {

bool ExactYarn::is_wanted_by(const llama_model& model) {
  const auto key = model.gguf_kv.find(model.arch_name() + ".rope.scaling.yarn_truncate");
  return key != model.gguf_kv.end() ? key->second == "false" : model.arch == LLM_ARCH_OPENAI_MOE;
}

ExactYarn::Divisors ExactYarn::divisors_for(const ggml_tensor& rotation) {
  const auto option = [&](RopeOption index) { return double{ggml_get_op_params_f32(&rotation, index)}; };
  const int width = ggml_get_op_params_i32(&rotation, kRotatedWidth);
  // The pair that makes this many turns over the context that the model was first trained for.
  const auto pair_that_turns = [&](double turns) {
    const int context = ggml_get_op_params_i32(&rotation, kYarnContext);
    return width * std::log(context / (turns * 2 * std::numbers::pi)) / (2 * std::log(option(kBase)));
  };
  const double first = std::max(pair_that_turns(option(kYarnFastTurns)), 0.0);
  const double last = std::min(pair_that_turns(option(kYarnSlowTurns)), width - 1.0);

  Divisors divisors;
  divisors.context.reset(ggml_init({ggml_tensor_overhead(), nullptr, true}));
  divisors.tensor = ggml_new_tensor_1d(divisors.context.get(), GGML_TYPE_F32, width / 2);
  divisors.buffer.reset(
      ggml_backend_alloc_ctx_tensors_from_buft(divisors.context.get(), ggml_backend_cpu_buffer_type()));
  if (!divisors.buffer) throw std::bad_alloc();
  for (int pair = 0; pair < width / 2; ++pair) {
    const double ramp = std::clamp((pair - first) / std::max(0.001, last - first), 0.0, 1.0);
    const double kept = (1 - ramp) * option(kYarnMix);
    data_of<float>(divisors.tensor)[pair] =
        static_cast<float>(1 / (kept + (1 - kept) * option(kPositionScale)));
  }
  return divisors;
}

void ExactYarn::edit(ggml_cgraph& graph) {
  for (ggml_tensor* node : nodes_of(graph)) {
    if (node->op != GGML_OP_ROPE || ggml_get_op_params_f32(node, kYarnMix) == 0 || node->src[2] != nullptr)
      continue;
    Divisors& divisors = divisors_[std::to_array(node->op_params)];
    if (divisors.tensor == nullptr) divisors = divisors_for(*node);
    node->src[2] = divisors.tensor;
    ggml_build_forward_order(&graph, divisors.tensor);
    // With YaRN, ggml also lengthens each pair by this much.
    const float gain = 1 - 0.1F * std::log(ggml_get_op_params_f32(node, kPositionScale));
    ggml_set_op_params_f32(node, kMagnitude, gain * ggml_get_op_params_f32(node, kMagnitude));
    ggml_set_op_params_f32(node, kPositionScale, 1);
    ggml_set_op_params_f32(node, kYarnMix, 0);
  }
}

}  // namespace plateau
