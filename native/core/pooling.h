// Turns an embedding model's outputs into a job's vector.
#pragma once

#include <algorithm>
#include <cmath>

#include "core/job.h"
#include "core/scheduler.h"
#include "core/shape.h"

namespace plateau {

// For each piece of the prompt, in order. After the last it reports the vector, and ends the job.
inline void pool(const Piece& piece, bool is_last, Pooling pooling, Model& model, Listener& listener) {
  Job& job = *piece.job;
  const int end = piece.first_index + piece.count;
  if (pooling == Pooling::kMean) {
    const auto tokens = static_cast<float>(job.prefix.size());
    for (int index = piece.first_index; index < end; ++index) {
      const std::span<const float> output = model.logits(index);
      for (size_t at = 0; at < output.size(); ++at) job.vector[at] += output[at] / tokens;
    }
  }
  if (!is_last) return;
  const std::span<const float> vector = pooling == Pooling::kMean ? job.vector : model.logits(end - 1);
  const bool is_valid = std::ranges::all_of(vector, [](float value) { return std::isfinite(value); });
  if (is_valid) listener.measured(job.request->id, vector);
  job.outcome = is_valid ? Outcome{} : kInvalidLogits;
}

}  // namespace plateau
