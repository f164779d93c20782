// Runs a test on each set of kernels that this CPU has, and on an emulation of each wider one.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <barrier>
#include <thread>
#include <vector>

#include "cpu/workspace.h"
#include "test/dice.h"
#include "test/x86/gguf_weights.h"

namespace plateau {

extern const CpuKernels kEmulatedAvxVnni;
extern const CpuKernels kEmulatedAvx512;
extern const CpuKernels kEmulatedAvx512Bf16;

class KernelTest : public testing::TestWithParam<const CpuKernels*> {
 protected:
  static const CpuKernels& kernels() { return *GetParam(); }
};

inline std::vector<const CpuKernels*> all_kernel_sets() {
  std::vector sets(supported_cpu_kernels().begin(), supported_cpu_kernels().end());
  sets.insert(sets.end(), {&kEmulatedAvxVnni, &kEmulatedAvx512, &kEmulatedAvx512Bf16});
  return sets;
}

#define FOR_EACH_KERNEL_SET(Suite)                                                                   \
  INSTANTIATE_TEST_SUITE_P(Sets, Suite, testing::ValuesIn(all_kernel_sets()), [](const auto& info) { \
    std::string name = info.param->name;                                                             \
    std::replace(name.begin(), name.end(), '-', '_');                                                \
    return name;                                                                                     \
  })

// As ggml does: every thread runs each operation, with a barrier between them.
template <typename... Operations>
void run_together(Workspace& workspace, int threads, const Operations&... operations) {
  std::barrier between(threads);
  std::vector<std::jthread> team;
  team.reserve(threads);
  for (int index = 0; index < threads; ++index) {
    team.emplace_back([&, index] {
      ((operations.run(workspace, {index, threads}), between.arrive_and_wait()), ...);
    });
  }
}

inline std::vector<float> random_floats(Dice& dice, size_t count, float bound = 1) {
  std::vector<float> values(count);
  for (float& value : values) value = dice.real(-bound, bound);
  return values;
}

}  // namespace plateau
