// The few sizes that steps are padded to on CUDA. ggml picks its kernels by a step's sizes, and replays a
// CUDA graph only if all of them are as they were. With a short list, the rehearsal can meet every one.
#pragma once

#include <algorithm>
#include <bit>
#include <vector>

#include "core/shape.h"

namespace plateau::cuda {

class Ladder {
 public:
  // `next` gives the rung above a rung.
  template <typename Next>
  Ladder(int least, int most, Next next) {
    for (int rung = least; rung < most; rung = next(rung)) rungs_.push_back(rung);
    rungs_.push_back(most);
  }

  int round_up(int size) const { return *std::ranges::lower_bound(rungs_, size); }
  const std::vector<int>& rungs() const { return rungs_; }

 private:
  std::vector<int> rungs_;
};

struct StepSize {
  int tokens;
  // The tokens that get logits.
  int outputs;
};

class Padding {
 public:
  Padding(const Shape& shape, int pool_cells)
      : widths(1, shape.step_tokens, next_width),
        encoder_widths(kPoolBlock, shape.step_tokens, [](int width) { return 2 * width; }),
        spans(kPoolBlock, pool_cells,
              [](int span) { return span + std::max(kPoolBlock, power_below(span) / 2); }),
        most_outputs(shape.step_outputs),
        widest_replayed_(widths.round_up(std::min(shape.step_tokens, std::max(128, shape.slots)))) {}

  // A wider step keeps the card busy for far longer than it takes to launch its kernels one by one.
  bool is_replayed(int width) const { return width <= widest_replayed_; }

  // A width that is replayed has one graph, so it always has as many outputs as it can.
  StepSize pad(StepSize size) const {
    const int width = widths.round_up(size.tokens);
    if (is_replayed(width)) return {width, std::min(width, most_outputs)};
    return {width, std::min(widths.round_up(size.outputs), most_outputs)};
  }

  // 1, 2, 4, 8, 16, 32, 48, 64, 80 and so on. From 64 on, at most a fifth of a step is padding.
  const Ladder widths;
  const Ladder encoder_widths;
  // The cells that llama.cpp's attention spans, where it runs: 256, 512, 768, 1024, 1536 and so on.
  const Ladder spans;
  const int most_outputs;

 private:
  static int power_below(int size) { return static_cast<int>(std::bit_floor(static_cast<unsigned>(size))); }
  static int next_width(int width) { return width + std::max(std::min(width, 16), power_below(width) / 4); }

  int widest_replayed_;
};

}  // namespace plateau::cuda
