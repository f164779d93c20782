// Other ways in which a finished answer could have gone on, and how likely the model finds each. They run in
// the answer's own slot, one after another, so its prompt is not computed again.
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

  // How much of the answer and the probe is run. The probe's last token is only scored.
  int end() const { return kept + tokens - 1; }
};

struct Probes {
  // By rising choice, and then by falling `kept`. In that order an answer's cells are only ever cut back.
  std::vector<Probe> list;
  // Those of all the probes, in order.
  std::vector<Token> tokens;
  // For each probe, the sum over its tokens.
  std::vector<float> logprobs;
  // With states they run from the last to the first, so that an answer is run again only once.
  bool backwards = false;
  // The probes that have been scored, and their tokens.
  size_t done = 0;
  size_t tokens_done = 0;

  // Of the probe that is running.
  size_t index() const { return backwards ? list.size() - 1 - done : done; }
  const Probe& current() const { return list[index()]; }
  // At a place in the answer, from the probe's `kept` on.
  Token token_at(int at) const {
    const size_t first = backwards ? tokens.size() - tokens_done - current().tokens : tokens_done;
    return tokens[first + at - current().kept];
  }
};

}  // namespace plateau
