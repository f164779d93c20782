#include "cpu/products.h"

#include <algorithm>

namespace plateau {
namespace {

// A task's weights stay in the L2 cache while every token passes over them, and so do the next task's.
constexpr size_t kTaskBytes = 64 << 10;
// Enough that a thread which falls behind can be helped.
constexpr int kLeastTasksPerThread = 24;

int divide_up(int count, int size) { return (count + size - 1) / size; }

int units_per_task(int units, size_t unit_bytes, Thread thread) {
  return std::max(
      1, std::min(static_cast<int>(kTaskBytes / unit_bytes), units / (kLeastTasksPerThread * thread.count)));
}

// An odd number of cache lines, so that the tokens of a tile fall in different sets of the cache.
size_t input_stride(const PanelMatrix& weights) {
  const size_t block_bytes = is_float(weights.type) ? sizeof(FloatInputs) : sizeof(InputBlock);
  return weights.columns / kBlockColumns * block_bytes / sizeof(InputLine) | 1;
}

void prepare_inputs(const PanelProduct& product, Workspace& workspace, Thread thread) {
  const PanelMatrix& weights = product.weights;
  const int rows = product.groups * product.inputs_per_group;
  for (int row = thread.begin(rows); row < thread.end(rows); ++row) {
    const float* inputs = product.inputs[row % product.inputs_per_group] +
                          row / product.inputs_per_group * product.input_group_stride;
    workspace.kernels.prepare_inputs(weights.type, inputs, weights.columns / kBlockColumns,
                                     &workspace.inputs[row * input_stride(weights)]);
  }
}

// A counting sort of the routes by expert, which leaves a load for each expert.
void sort_routes(const PanelProduct& product, Workspace& workspace) {
  const auto for_each_route = [&](auto visit) {
    for (int group = 0; group < product.groups; ++group) {
      for (int index = 0; index < product.outputs_per_group; ++index) {
        visit(product.chosen.data != nullptr ? product.chosen[group][index] : 0,
              Route{group * product.inputs_per_group + (product.inputs_per_group > 1 ? index : 0),
                    group * product.outputs_per_group + index});
      }
    }
  };
  const std::span loads(workspace.loads.data(), product.experts);
  std::fill(loads.begin(), loads.end(), ExpertLoad{});
  for_each_route([&](int expert, Route) { ++loads[expert].end; });
  for (int expert = 0, begin = 0; expert < product.experts; ++expert) {
    const int count = loads[expert].end;
    loads[expert] = {expert, begin, begin};
    begin += count;
  }
  for_each_route([&](int expert, Route route) { workspace.routes[loads[expert].end++] = route; });
}

// Drops the empty loads, and cuts the long ones evenly. Threads then mostly divide a wide step by its tokens,
// and each reads the inputs that it has just written, from its own cache.
void cut_loads(int experts, Workspace& workspace) {
  const auto is_idle = [](const ExpertLoad& load) { return load.begin == load.end; };
  const auto loads = workspace.loads.begin();
  const int busy = static_cast<int>(std::remove_if(loads, loads + experts, is_idle) - loads);
  workspace.loads_used = busy;
  for (int index = 0; index < busy; ++index) {
    const auto [expert, begin, end] = loads[index];
    const int pieces = divide_up(end - begin, PanelTask::kMostTokens);
    for (int piece = 0; piece < pieces; ++piece) {
      const Thread share{piece, pieces};
      loads[piece == 0 ? index : workspace.loads_used++] = {expert, begin + share.begin(end - begin),
                                                            begin + share.end(end - begin)};
    }
  }
}

}  // namespace

ScratchSize PanelProduct::scratch_for(const PanelMatrix& weights, int outputs, int experts) {
  return {.input_lines = outputs * input_stride(weights),
          .routes = static_cast<size_t>(outputs),
          .loads = static_cast<size_t>(experts + outputs / PanelTask::kMostTokens)};
}

void PanelProduct::run(Workspace& workspace, Thread thread) const {
  if (!inputs_are_prepared) {
    if (thread.index == 0) {
      sort_routes(*this, workspace);
      cut_loads(experts, workspace);
    }
    prepare_inputs(*this, workspace, thread);
    workspace.team.barrier(thread);
  }
  const size_t panel_bytes = weights.panel_bytes();
  const int tile_panels = workspace.kernels.tile_panels;
  const int panels_per_task =
      tile_panels * units_per_task(weights.panels() / tile_panels, tile_panels * panel_bytes, thread);
  const int tasks_per_load = divide_up(weights.panels(), panels_per_task);
  workspace.team.share_tasks(thread, workspace.loads_used * tasks_per_load, [&](int task) {
    const ExpertLoad& load = workspace.loads[task / tasks_per_load];
    const int panel = task % tasks_per_load * panels_per_task;
    const int row = panel * kPanelRows;
    workspace.kernels.multiply_panels({
        .type = weights.type,
        .panels = weights.data + (load.expert * weights.panels() + panel) * panel_bytes,
        .rows = std::min(panels_per_task * kPanelRows, weights.rows - row),
        .blocks = weights.columns / kBlockColumns,
        .biases = biases != nullptr ? biases + row : nullptr,
        .inputs = workspace.inputs.data(),
        .input_stride = input_stride(weights),
        .routes = &workspace.routes[load.begin],
        .tokens = load.end - load.begin,
        .outputs = outputs.data + row,
        .output_stride = outputs.stride,
    });
  });
}

void FloatProduct::run(Workspace& workspace, Thread thread) const {
  // A cache line of outputs. An adapter's first matrix has hardly more rows, so tasks divide the tokens too.
  constexpr int kUnitRows = 16;
  constexpr int kTaskTokens = 24;
  const int rows = weights.rows;
  const size_t row_bytes = weights.row_bytes();
  const int task_rows = kUnitRows * units_per_task(divide_up(rows, kUnitRows), kUnitRows * row_bytes, thread);
  const int token_groups = divide_up(tokens, kTaskTokens);
  workspace.team.share_tasks(thread, divide_up(rows, task_rows) * token_groups, [&](int task) {
    const int row = task / token_groups * task_rows;
    const int token = task % token_groups * kTaskTokens;
    workspace.kernels.multiply_floats({
        .type = weights.type,
        .weights = weights.data + row * row_bytes,
        .rows = std::min(task_rows, rows - row),
        .columns = weights.columns,
        .inputs = inputs[token],
        .input_stride = inputs.stride,
        .tokens = std::min(kTaskTokens, tokens - token),
        .outputs = outputs[token] + row,
        .output_stride = outputs.stride,
    });
  });
}

void EmbeddingLookup::run(Workspace& workspace, Thread thread) const {
  for (int token = thread.begin(tokens); token < thread.end(tokens); ++token)
    workspace.kernels.read_row(table, ids[token], outputs[token]);
}

}  // namespace plateau
