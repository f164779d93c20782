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
size_t input_stride(int columns) { return columns / kBlockColumns | 1; }

void quantize_inputs(const PanelProduct& product, Workspace& workspace, Thread thread) {
  const int rows = product.groups * product.inputs_per_group;
  for (int row = thread.begin(rows); row < thread.end(rows); ++row) {
    const float* inputs = product.inputs[row % product.inputs_per_group] +
                          row / product.inputs_per_group * product.input_group_stride;
    workspace.kernels.quantize(inputs, product.weights.blocks(),
                               &workspace.inputs[row * input_stride(product.weights.columns)]);
  }
}

// A counting sort of the routes by expert, which leaves out the experts that have none.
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
  const auto is_idle = [](const ExpertLoad& load) { return load.begin == load.end; };
  workspace.loads_used =
      static_cast<int>(std::remove_if(loads.begin(), loads.end(), is_idle) - loads.begin());
}

}  // namespace

ScratchSize PanelProduct::scratch_for(int columns, int outputs, int experts) {
  return {.input_blocks = outputs * input_stride(columns),
          .routes = static_cast<size_t>(outputs),
          .experts = static_cast<size_t>(experts)};
}

void PanelProduct::run(Workspace& workspace, Thread thread) const {
  if (!inputs_are_quantized) {
    if (thread.index == 0) sort_routes(*this, workspace);
    quantize_inputs(*this, workspace, thread);
    workspace.team.barrier(thread);
  }
  const size_t panel_bytes = weights.panel_bytes();
  const int tile_panels = workspace.kernels.tile_panels(groups * outputs_per_group / experts);
  const int panels_per_task =
      tile_panels * units_per_task(weights.panels() / tile_panels, tile_panels * panel_bytes, thread);
  const int tasks_per_expert = divide_up(weights.panels(), panels_per_task);
  workspace.team.share_tasks(thread, workspace.loads_used * tasks_per_expert, [&](int task) {
    const ExpertLoad& load = workspace.loads[task / tasks_per_expert];
    const int panel = task % tasks_per_expert * panels_per_task;
    const int row = panel * kPanelRows;
    workspace.kernels.multiply_panels({
        .type = weights.type,
        .panels = weights.data + (load.expert * weights.panels() + panel) * panel_bytes,
        .rows = std::min(panels_per_task * kPanelRows, weights.rows - row),
        .blocks = weights.blocks(),
        .biases = biases != nullptr ? biases + row : nullptr,
        .inputs = workspace.inputs.data(),
        .input_stride = input_stride(weights.columns),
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

// Tasks go through all the panels for one group of tokens, and then for the next. A thread then mostly reads
// the activations that it wrote itself, from its own cache.
void FloatPanelProduct::run(Workspace& workspace, Thread thread) const {
  constexpr int kMostGroupTokens = 128;
  constexpr int kLeastGroupTokens = 24;
  const int panels = weights.rows / kFloatPanelRows;
  // A small matrix has few panels, so many threads need smaller groups to get a few tasks each.
  const int groups = std::clamp(divide_up(4 * thread.count, panels), divide_up(tokens, kMostGroupTokens),
                                divide_up(tokens, kLeastGroupTokens));
  workspace.team.share_tasks(thread, groups * panels, [&](int task) {
    const int row = task % panels * kFloatPanelRows;
    const int begin = tokens * (task / panels) / groups;
    const int end = tokens * (task / panels + 1) / groups;
    workspace.kernels.multiply_float_panel({
        .type = weights.type,
        .panel = weights.data + row * weights.row_bytes(),
        .columns = weights.columns,
        .biases = biases != nullptr ? biases + row : nullptr,
        .inputs = inputs[begin],
        .input_stride = inputs.stride,
        .tokens = end - begin,
        .outputs = outputs[begin] + row,
        .output_stride = outputs.stride,
    });
  });
}

void EmbeddingLookup::run(Workspace& /*workspace*/, Thread thread) const {
  for (int token = thread.begin(tokens); token < thread.end(tokens); ++token)
    table.read_row(ids[token], outputs[token]);
}

}  // namespace plateau
