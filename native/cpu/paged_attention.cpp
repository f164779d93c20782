#include "cpu/paged_attention.h"

#include <algorithm>
#include <limits>

namespace plateau {
namespace {

// As many as fill the kernel's widest tile when each has one query.
constexpr int kMostRunsTogether = 6;

}  // namespace

void CacheWrite::run(Workspace& workspace, Thread thread) const {
  for (int head = thread.begin(cache.heads); head < thread.end(cache.heads); ++head) {
    for (int token = 0; token < tokens; ++token)
      workspace.kernels.to_halves(inputs[token] + head * cache.width, cache.width,
                                  cache.at(head, cells != nullptr ? cells[token] : token));
  }
}

AttentionTask PagedAttention::task_for(const TokenRun& run, int kv_head) const {
  const int group = heads / keys.heads;
  const int head = kv_head * group;
  return {
      .run = run,
      .heads = group,
      .keys = {keys.at(kv_head, 0), keys.width, static_cast<size_t>(keys.width)},
      .values = {values.at(kv_head, 0), value_width, static_cast<size_t>(values.width)},
      .window = window,
      .scale = scale,
      .soft_cap = soft_cap,
      .sinks = sinks != nullptr ? sinks + head : nullptr,
      .queries = queries[run.first_token] + head * query_head_stride,
      .query_token_stride = queries.stride,
      .query_head_stride = query_head_stride,
      .outputs = outputs[run.first_token] + head * value_width,
      .output_token_stride = outputs.stride,
  };
}

// Tasks go head by head. A prompt's runs, and jobs that share a prefix, then find their cells in the cache.
// A few adjacent answers with a common prefix also go through it together, in the task of the first.
void PagedAttention::run(Workspace& workspace, Thread thread) const {
  const std::span<const TokenRun> runs = workspace.runs;
  const int run_count = static_cast<int>(runs.size());
  const int most_together =
      window.size > 0 ? 1
                      : std::clamp(AttentionTask::kPassQueries / (heads / keys.heads), 1, kMostRunsTogether);
  const auto joins_the_one_before = [&](int index) {
    return index < run_count && index % most_together != 0 &&
           runs[index].common_cells >= AttentionTask::kBlockPositions;
  };
  workspace.team.share_tasks(thread, keys.heads * run_count, [&](int task) {
    const int first = task % run_count;
    const int kv_head = task / run_count;
    if (joins_the_one_before(first)) return;
    if (!joins_the_one_before(first + 1)) return workspace.kernels.attend(task_for(runs[first], kv_head));
    AttentionTask tasks[kMostRunsTogether] = {task_for(runs[first], kv_head)};
    int common_cells = std::numeric_limits<int>::max();
    int count = 1;
    for (; joins_the_one_before(first + count); ++count) {
      tasks[count] = task_for(runs[first + count], kv_head);
      common_cells = std::min(common_cells, runs[first + count].common_cells);
    }
    workspace.kernels.attend_together(tasks, count, common_cells);
  });
}

}  // namespace plateau
