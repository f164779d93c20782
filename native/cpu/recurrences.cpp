#include "cpu/recurrences.h"

#include <cassert>

#ifdef __x86_64__
#include <pmmintrin.h>
#endif

namespace plateau {
namespace {

// While one lives, its thread takes denormal floats for zero. A state that only decays passes through them,
// and many CPUs take a hundred times as long over each.
class FlushedDenormals {
#ifdef __x86_64__
 public:
  FlushedDenormals() { _mm_setcsr(before_ | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON); }
  ~FlushedDenormals() { _mm_setcsr(before_); }
  FlushedDenormals(const FlushedDenormals&) = delete;
  FlushedDenormals& operator=(const FlushedDenormals&) = delete;

 private:
  unsigned before_ = _mm_getcsr();
#endif
};

// Calls `advance(run, part)` for each run and each of the independent `parts` of a state. One task takes a
// part through all of a sequence's runs, so the later runs of a sequence have no tasks of their own.
template <typename Advance>
void advance_states(Workspace& workspace, Thread thread, int parts, Advance advance) {
  [[maybe_unused]] const FlushedDenormals flushed;
  const std::span<const TokenRun> runs = workspace.runs;
  workspace.team.share_tasks(thread, static_cast<int>(runs.size()) * parts, [&](int task) {
    const size_t first = task / parts;
    const int sequence = runs[first].sequence;
    if (first > 0 && runs[first - 1].sequence == sequence) return;
    for (size_t at = first; at < runs.size() && runs[at].sequence == sequence; ++at) {
      assert(runs[at].tokens <= TokenRun::kMostTokens);
      advance(runs[at], task % parts);
    }
  });
}

}  // namespace

void CausalConvolution::run(Workspace& workspace, Thread thread) const {
  constexpr int kTaskChannels = ConvolutionTask::kMostChannels;
  const int parts = (channels + kTaskChannels - 1) / kTaskChannels;
  advance_states(workspace, thread, parts, [&](const TokenRun& run, int part) {
    const int channel = part * kTaskChannels;
    workspace.kernels.convolve({
        .state = states[run.sequence] + channel * (taps - 1),
        .channels = std::min(kTaskChannels, channels - channel),
        .taps = taps,
        .weights = weights + channel * taps,
        .biases = biases != nullptr ? biases + channel : nullptr,
        .silu = silu,
        .tokens = run.tokens,
        .inputs = inputs.from(run.first_token, channel),
        .outputs = outputs.from(run.first_token, channel),
    });
  });
}

void GatedDeltaNet::run(Workspace& workspace, Thread thread) const {
  advance_states(workspace, thread, heads, [&](const TokenRun& run, size_t head) {
    const size_t key_column = head % key_heads * width;
    workspace.kernels.advance_delta_net({
        .state = states[run.sequence] + head * width * width,
        .width = width,
        .normalizes = norm_epsilon.has_value(),
        .norm_epsilon = norm_epsilon.value_or(0),
        .tokens = run.tokens,
        .queries = queries.from(run.first_token, key_column),
        .keys = keys.from(run.first_token, key_column),
        .values = values.from(run.first_token, head * width),
        .log_decays = log_decays.from(run.first_token, head),
        .betas = betas.from(run.first_token, head),
        .outputs = outputs.from(run.first_token, head * width),
    });
  });
}

void SsmScan::run(Workspace& workspace, Thread thread) const {
  advance_states(workspace, thread, heads, [&](const TokenRun& run, size_t head) {
    const size_t group_column = head / (heads / groups) * state_width;
    workspace.kernels.scan({
        .state = states[run.sequence] + head * head_width * state_width,
        .head_width = head_width,
        .state_width = state_width,
        .a = a[head],
        .d = d != nullptr ? d[head] : 0,
        .tokens = run.tokens,
        .x = x.from(run.first_token, head * head_width),
        .dt = dt.from(run.first_token, head),
        .b = b.from(run.first_token, group_column),
        .c = c.from(run.first_token, group_column),
        .outputs = outputs.from(run.first_token, head * head_width),
    });
  });
}

}  // namespace plateau
