// The sizes that an engine is built to. All of its memory follows from these.
#pragma once

#include <cstdint>

namespace plateau {

// Sequences beyond the slots. They hold prefixes for jobs that have not started.
constexpr int kSpareSequences = 4;

// The KV pool is sized in whole blocks of this many cells, and GPU kernels take its cells in such blocks.
constexpr int kPoolBlock = 256;

// How an embedding model's outputs become one vector for a prompt.
enum class Pooling : uint8_t {
  kNone,         // The model generates text.
  kLastToken,    // A decoder: the vector is the last token's output.
  kMean,         // A decoder: it is the mean of all tokens' outputs.
  kWholePrompt,  // An encoder: it takes a prompt in one step, keeps no KV, and pools by itself.
};

struct Shape {
  int slots = 1;
  int context = 0;
  int kv_tokens = 0;
  int step_tokens = 0;
  // How many of a step's tokens may ask for logits.
  int step_outputs = 0;
  int max_top_logprobs = 0;
  bool prefix_sharing = true;
  int sampler_threads = 1;
  Pooling pooling = Pooling::kNone;
  int vector_width = 0;

  bool embeds() const { return pooling != Pooling::kNone; }
  int sequences() const { return slots + kSpareSequences; }
};

}  // namespace plateau
