// What a job asks of the KV pool, and how much of that two jobs can hold in common.
#pragma once

#include <algorithm>
#include <optional>
#include <span>

#include "core/model.h"
#include "core/request.h"
#include "core/shape.h"
#include "sampler/scores.h"

namespace plateau {

// A scored prompt keeps this much of its scores for others, and can be shared only as far as they reach.
constexpr size_t kKeptScoreBytes = 256 << 10;

struct Claim {
  JobId job = 0;
  std::span<const Token> prefix;
  // The most that its answers can take, beyond the prefix.
  int64_t answer_cells = 0;
  // How many of the prefix's cells may be held in common. The last token's logits cannot be shared.
  int shareable = 0;
  // Only one owner's jobs hold cells in common. A receipt counts them, and would tell of another's prompt.
  OwnerId owner = 0;
  int adapter = kNoAdapter;
  // The width of the prompt's scores. They are shared along with the cells.
  std::optional<int> scoring;
  // A prefix that is kept for a job that has not started. It holds only the shareable cells.
  bool kept = false;

  int64_t prefix_cells() const { return kept ? shareable : std::ssize(prefix); }
};

inline Claim claim_of(const Request& request, const Shape& shape, const ModelTraits& traits) {
  const std::optional<Token>& start = traits.decoder_start;
  const auto prefix = start ? std::span(&*start, 1) : std::span(request.prompt);
  size_t shareable = shape.prefix_sharing ? prefix.size() - 1 : 0;
  if (request.prompt_logprobs) {
    shareable = std::min(shareable, kKeptScoreBytes / Scores::row_bytes(*request.prompt_logprobs));
  }
  return {.job = request.id,
          .prefix = prefix,
          .answer_cells = request.sequences() * request.longest_answer(),
          .shareable = static_cast<int>(shareable),
          .owner = request.owner,
          .adapter = request.adapter,
          .scoring = request.prompt_logprobs};
}

inline int common_length(std::span<const Token> a, std::span<const Token> b) {
  return static_cast<int>(std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin());
}

inline int common_cells(const Claim& a, const Claim& b) {
  if (a.owner != b.owner || a.adapter != b.adapter || a.scoring != b.scoring) return 0;
  const int equal = common_length(a.prefix, b.prefix);
  // A cell's score is that of the token after it, which must be the same too.
  return std::max(0, std::min({a.scoring ? equal - 1 : equal, a.shareable, b.shareable}));
}

}  // namespace plateau
