// What the operations of a step share: the kernels, the threads, and scratch that is sized before the first
// job.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/team.h"

namespace plateau {

// Routes of a product that go through one expert. They are no more than a task can take.
struct ExpertLoad {
  int expert;
  int begin;
  int end;
};

// Scratch, in elements.
struct ScratchSize {
  size_t input_lines = 0;
  size_t routes = 0;
  size_t loads = 0;
  size_t angles = 0;

  void include(const ScratchSize& other) {
    *this = {std::max(input_lines, other.input_lines), std::max(routes, other.routes),
             std::max(loads, other.loads), std::max(angles, other.angles)};
  }

  size_t bytes() const {
    return input_lines * sizeof(InputLine) + routes * sizeof(Route) + loads * sizeof(ExpertLoad) +
           angles * sizeof(float);
  }
};

struct Workspace {
  Workspace(const CpuKernels& kernels, int threads) : kernels(kernels), team(threads) {}

  // Never shrinks. Call it only between steps.
  void make_room(const ScratchSize& size) {
    const auto grow = [](auto& items, size_t count) {
      if (count > items.size()) items = std::remove_reference_t<decltype(items)>(count);
    };
    grow(inputs, size.input_lines);
    grow(routes, size.routes);
    grow(loads, size.loads);
    grow(angles, size.angles);
  }

  const CpuKernels& kernels;
  Team team;
  // The tokens of the step that is running.
  std::span<const TokenRun> runs;
  // Left by the last product.
  std::vector<InputLine> inputs;
  std::vector<Route> routes;
  std::vector<ExpertLoad> loads;
  int loads_used = 0;
  // Left by the last rotation.
  std::vector<float> angles;
};

}  // namespace plateau
