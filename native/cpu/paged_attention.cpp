#include "cpu/paged_attention.h"

namespace plateau {

void CacheWrite::run(Workspace& workspace, Thread thread) const {
  for (int head = thread.begin(cache.heads); head < thread.end(cache.heads); ++head) {
    for (int token = 0; token < tokens; ++token)
      workspace.kernels.to_halves(inputs[token] + head * cache.width, cache.width,
                                  cache.at(head, cells != nullptr ? cells[token] : token));
  }
}

// Tasks go head by head. A prompt's runs, and jobs that share a prefix, then find their cells in the cache.
void PagedAttention::run(Workspace& workspace, Thread thread) const {
  const int runs = static_cast<int>(workspace.runs.size());
  const int group = heads / keys.heads;
  workspace.team.share_tasks(thread, keys.heads * runs, [&](int task) {
    const TokenRun& run = workspace.runs[task % runs];
    const int kv_head = task / runs;
    const int head = kv_head * group;
    workspace.kernels.attend({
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
    });
  });
}

}  // namespace plateau
