// Other ways in which a finished answer could have gone on, and how likely the model finds each. They run in
// the answer's own slot, one after another, so its prompt and its earlier tokens are not computed again.
#pragma once

#include <cstdint>
#include <vector>

#include "core/vocabulary.h"

namespace plateau {

// src/addon/wire.ts has the same limit.
constexpr size_t kMaxProbes = 1024;

struct Probe {
  int32_t choice;
  // It follows this many of the choice's tokens.
  int32_t kept;
  int32_t tokens;
};

struct Probes {
  // A probe overwrites its choice from `kept` on, so later ones may not keep more than it does.
  std::vector<Probe> list;
  // Those of all the probes, in order.
  std::vector<Token> tokens;
  // For each probe, the sum over its tokens.
  std::vector<float> logprobs;
  // The probe that is running, and where its tokens start.
  size_t current = 0;
  size_t first_token = 0;
};

}  // namespace plateau
