// One layer's attention as the engine launches it, on the emulator.
#pragma once

#include <vector>

#include "test/cuda/emulator.h"

namespace plateau::cuda {

// Gives the outputs. What the kernels should write before they read it starts as NaN.
inline std::vector<float> emulate_attention(const StepPlan::Limits& limits, std::span<const TokenRun> runs,
                                            AttentionArguments arguments) {
  StepPlan plan(limits);
  std::vector<std::byte> memory(StepPlan::device_bytes(limits), std::byte{0xFF});
  std::ranges::copy(plan.write(runs), memory.begin());
  plan.locate(arguments, memory.data());
  const int tokens = runs.back().first_token + runs.back().tokens;
  std::vector<float> outputs(static_cast<size_t>(tokens) * arguments.heads * arguments.width, NAN);
  arguments.outputs = outputs.data();
  for (const Launch& launch : plan.launches(arguments, tokens)) run_kernel(launch, arguments);
  return outputs;
}

}  // namespace plateau::cuda
