// A view of log-probabilities: one row for each token, with its `width` likeliest alternatives.
#pragma once

#include <algorithm>
#include <span>

#include "core/arena.h"
#include "core/vocabulary.h"

namespace plateau {

struct Scores {
  size_t width = 0;
  std::span<float> logprobs;
  std::span<Token> top_tokens;
  std::span<float> top_logprobs;

  static size_t row_bytes(size_t width) { return sizeof(float) + width * (sizeof(Token) + sizeof(float)); }
  static size_t arena_bytes(size_t rows, size_t width) {
    return rows * row_bytes(width) + 3 * Arena::kAlignment;
  }

  static Scores take(Arena& arena, size_t rows, size_t width) {
    return {width, arena.take<float>(rows), arena.take<Token>(rows * width), arena.take<float>(rows * width)};
  }

  int size() const { return static_cast<int>(logprobs.size()); }

  Scores rows(size_t begin, size_t end) const {
    const size_t count = end - begin;
    return {width, logprobs.subspan(begin, count), top_tokens.subspan(begin * width, count * width),
            top_logprobs.subspan(begin * width, count * width)};
  }

  void copy_to(const Scores& other) const {
    std::copy(logprobs.begin(), logprobs.end(), other.logprobs.begin());
    std::copy(top_tokens.begin(), top_tokens.end(), other.top_tokens.begin());
    std::copy(top_logprobs.begin(), top_logprobs.end(), other.top_logprobs.begin());
  }
};

}  // namespace plateau
