// Guesses how long an answer will be, from those that have ended.
//
// A safe order alone would admit a job whenever its prompt fits. If answers then run to their limits, the
// pool fills with halves of them, and they finish one at a time. So admission also leaves room for the
// answers that it expects. A wrong guess costs only speed.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/request.h"

namespace plateau {

class AnswerForecast {
 public:
  // The mean of all answers at first, and then a moving average.
  void record(int tokens) {
    answers_ = std::min(answers_ + 1, kMemory);
    mean_tokens_ += (tokens - mean_tokens_) / answers_;
  }

  int64_t cells_for(const Request& request) const {
    const bool runs_to_limit =
        request.sampling.ignore_eos && request.stops.empty() && request.grammar.empty();
    const int tokens = runs_to_limit ? request.max_tokens : static_cast<int>(mean_tokens_);
    return int64_t{request.sequences()} * std::min(tokens, request.max_tokens);
  }

 private:
  static constexpr int kMemory = 32;

  int answers_ = 0;
  double mean_tokens_ = 0;
};

}  // namespace plateau
