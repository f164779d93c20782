// Divides a step's attention among the GPU's blocks. The plan is one run of bytes, which is copied to each
// GPU once for all of its layers: counts, tiles, merges, and the page tables of the sequences in the step.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "cuda/kernel/arguments.h"
#include "kv/step_layout.h"

namespace plateau::cuda {

struct Launch {
  const char* kernel;
  int columns;
  int rows;
};

class StepPlan {
 public:
  // Each is the most in any step, or in any layer.
  struct Limits {
    int sequences;
    // Of one sequence.
    int positions;
    int step_tokens;
    int heads;
    // Query heads for each KV head.
    int group;
    int width;
    // A shorter piece would cost more to start and to merge than it saves.
    int least_piece = 256;
  };

  static bool has_kernel(int width, int group);
  // What each GPU needs for the plan and the partial results. The host holds the plan too.
  static size_t host_bytes(const Limits& limits);
  static size_t device_bytes(const Limits& limits);

  explicit StepPlan(const Limits& limits);

  // Valid until the next call.
  std::span<const std::byte> write(std::span<const TokenRun> runs);
  // Points the arguments into `device_memory`, at whose start the plan has been copied.
  void locate(AttentionArguments& arguments, std::byte* device_memory) const;
  // To be made in order. They depend on nothing of the step but its width.
  std::array<Launch, 2> launches(const AttentionArguments& arguments, int step_tokens) const;

 private:
  void add_tiles(const TokenRun& run);
  void split_long_tiles();

  Limits limits_;
  std::vector<Tile> tiles_;
  std::vector<Merge> merges_;
  size_t table_cells_ = 0;
  std::vector<std::byte> bytes_;
};

}  // namespace plateau::cuda
