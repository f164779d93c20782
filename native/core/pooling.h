// Turns an embedding model's outputs into a job's vector.
#pragma once

#include <algorithm>

#include "core/job.h"
#include "core/scheduler.h"
#include "core/shape.h"

namespace plateau {

// llama.cpp keeps an encoder's prompts apart with weights of 0, in attention and in the mean, and 0 times NaN
// is NaN. So if any of several prompts gave one, no vector of that step can be trusted.
inline bool may_have_spread_nan(const Step& step, Pooling pooling, Model& model) {
  if (pooling != Pooling::kWholePrompt || step.pieces.size() < 2) return false;
  return std::ranges::any_of(
      step.pieces, [&](const Piece& piece) { return !is_finite(model.logits(piece.last_index())); });
}

// For each piece of the prompt, in order. After the last it reports the vector, and ends the job.
inline void pool(const Piece& piece, bool is_last, Pooling pooling, Model& model, Listener& listener) {
  Job& job = *piece.job;
  if (pooling == Pooling::kMean) {
    const auto tokens = static_cast<float>(job.prefix.size());
    for (int index = piece.first_index; index <= piece.last_index(); ++index) {
      const std::span<const float> output = model.logits(index);
      for (size_t at = 0; at < output.size(); ++at) job.vector[at] += output[at] / tokens;
    }
  }
  if (!is_last) return;
  const std::span<const float> vector =
      pooling == Pooling::kMean ? job.vector : model.logits(piece.last_index());
  const bool is_valid = is_finite(vector);
  if (is_valid) listener.measured(job.request->id, vector);
  job.outcome = is_valid ? Outcome{} : kInvalidLogits;
}

}  // namespace plateau
