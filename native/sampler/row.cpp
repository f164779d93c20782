#include "sampler/row.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace plateau {
namespace {

constexpr size_t kBlock = 256;
constexpr float kLowest = std::numeric_limits<float>::lowest();

size_t blocks_in(size_t tokens) { return (tokens + kBlock - 1) / kBlock; }

constexpr auto kLikelier = [](const Candidate& a, const Candidate& b) {
  return a.logit != b.logit ? a.logit > b.logit : a.token < b.token;
};

// Moves the best `count` to the front, with the worst of them last.
std::span<Candidate> best_of(std::span<Candidate> all, size_t count) {
  const auto best = all.first(std::min(count, all.size()));
  if (!best.empty()) std::nth_element(all.begin(), best.end() - 1, all.end(), kLikelier);
  return best;
}

}  // namespace

Row::Row(size_t vocabulary_size, const Kernels& kernels)
    : kernels_(kernels),
      block_peaks_(blocks_in(vocabulary_size)),
      block_weights_(blocks_in(vocabulary_size)),
      weights_(vocabulary_size),
      candidates_(vocabulary_size) {}

size_t Row::bytes_for(size_t vocabulary_size) {
  return vocabulary_size * (sizeof(float) + sizeof(Candidate)) +
         2 * blocks_in(vocabulary_size) * sizeof(float);
}

size_t Row::block_size(size_t block) const { return std::min(kBlock, logits_.size() - block * kBlock); }

void Row::read(std::span<const float> logits) {
  logits_ = logits;
  for (size_t block = 0; block < blocks(); ++block) {
    block_peaks_[block] = kernels_.max(&logits[block * kBlock], block_size(block));
  }
  peak_ = kernels_.max(block_peaks_.data(), blocks());
  has_nan_ = std::isnan(peak_);
  if (!has_nan_) return;
  peak_ = -std::numeric_limits<float>::infinity();
  std::ranges::fill(block_peaks_, peak_);
}

Token Row::likeliest() const {
  const auto block = std::find(block_peaks_.begin(), block_peaks_.end(), peak_) - block_peaks_.begin();
  const auto rest = logits_.subspan(block * kBlock);
  return static_cast<Token>(std::find(rest.begin(), rest.end(), peak_) - logits_.begin());
}

std::span<Candidate> Row::select(size_t count) {
  if (count == 0) return {};
  // If `count` blocks reach a value, so do `count` tokens, and lesser tokens need no look.
  float bound = kLowest;
  if (count <= blocks()) {
    for (size_t block = 0; block < blocks(); ++block) candidates_[block] = {block_peaks_[block], 0};
    bound = std::max(bound, best_of(std::span(candidates_).first(blocks()), count).back().logit);
  }
  size_t found = 0;
  for (size_t block = 0; block < blocks(); ++block) {
    if (block_peaks_[block] < bound) continue;
    for (size_t at = block * kBlock, end = at + block_size(block); at < end; ++at) {
      if (logits_[at] >= bound) candidates_[found++] = {logits_[at], static_cast<Token>(at)};
    }
  }
  return best_of(std::span(candidates_).first(found), count);
}

std::span<const Candidate> Row::top(size_t count) {
  const auto best = select(count);
  std::sort(best.begin(), best.end(), kLikelier);
  return best;
}

float Row::logit_at_rank(size_t rank) {
  const auto best = select(rank);
  return best.empty() ? kLowest : best.back().logit;
}

double Row::weigh(float temperature, float floor) {
  const Weighing weighing{peak_, 1 / temperature, floor};
  for (size_t block = 0; block < blocks(); ++block) {
    const size_t at = block * kBlock;
    block_weights_[block] = block_peaks_[block] < floor
                                ? 0
                                : kernels_.weigh(&logits_[at], block_size(block), weighing, &weights_[at]);
  }
  pivot_ = 0;
  return total_ = std::accumulate(block_weights_.begin(), block_weights_.end(), 0.0);
}

double Row::keep_above(float pivot) {
  for (size_t block = 0; block < blocks(); ++block) {
    if (block_weights_[block] == 0) continue;
    block_weights_[block] = kernels_.sum_above(&weights_[block * kBlock], block_size(block), pivot);
  }
  pivot_ = pivot;
  return total_ = std::accumulate(block_weights_.begin(), block_weights_.end(), 0.0);
}

double Row::weight_above(float pivot) const {
  double sum = 0;
  for (size_t block = 0; block < blocks(); ++block) {
    if (block_weights_[block] <= pivot) continue;
    sum += kernels_.sum_above(&weights_[block * kBlock], block_size(block), pivot);
  }
  return sum;
}

// Rounding can carry either walk past its end, so each falls back on the last entry that had weight.
Token Row::pick(double fraction) const {
  double left = fraction * total_;
  size_t chosen = 0;
  for (size_t block = 0; block < blocks(); ++block) {
    if (block_weights_[block] == 0) continue;
    chosen = block;
    if (left < block_weights_[block]) break;
    left -= block_weights_[block];
  }
  size_t token = 0;
  for (size_t at = chosen * kBlock, end = at + block_size(chosen); at < end && left >= 0; ++at) {
    if (weights_[at] <= pivot_) continue;
    token = at;
    left -= weights_[at];
  }
  return static_cast<Token>(token);
}

}  // namespace plateau
