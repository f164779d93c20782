// The mean of each prompt's states, at the end of an encoder's step. Every thread of the step calls `run`.
//
// llama.cpp takes it as a product over all of the step's tokens, with a weight of 0 for those of other
// prompts. A mean's rounding then depends on where its prompt lies, and one prompt's NaN reaches them all.
#pragma once

#include <numeric>

#include "cpu/workspace.h"

namespace plateau {

struct MeanPooling {
  // Transposed: a row for each of the `width` dimensions, with a value for each token of the step.
  Rows<const float> states;
  // A row for each prompt.
  Rows<float> means;
  int width;

  void run(Workspace& workspace, Thread thread) const {
    int prompt = 0;
    for (const TokenRun& run : workspace.runs) {
      if (run.first_position > 0) continue;
      float* mean = means[prompt++];
      for (int at = thread.begin(width); at < thread.end(width); ++at) {
        const float* first = states[at] + run.first_token;
        mean[at] =
            static_cast<float>(std::accumulate(first, first + run.prompt_tokens, 0.0) / run.prompt_tokens);
      }
    }
  }
};

}  // namespace plateau
