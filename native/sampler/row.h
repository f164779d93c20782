// Questions about one row of logits, answered without sorting it. The row is summed up in blocks, so that
// most answers need only the blocks' figures and a look inside a few of them.
#pragma once

#include <span>
#include <vector>

#include "core/vocabulary.h"
#include "sampler/kernels.h"

namespace plateau {

struct Candidate {
  float logit;
  Token token;
};

class Row {
 public:
  Row(size_t vocabulary_size, const Kernels& kernels);
  static size_t bytes_for(size_t vocabulary_size);

  // The calls below are about these logits, until the next `read`.
  void read(std::span<const float> logits);

  // In a row that has one, no token is possible.
  bool has_nan() const { return has_nan_; }
  // Minus infinity if no token is possible.
  float peak() const { return peak_; }
  Token likeliest() const;
  // The `count` likeliest of the possible tokens, best first. Valid until the next call.
  std::span<const Candidate> top(size_t count);
  // The logit of the token in that place, counted from 1.
  float logit_at_rank(size_t rank);

  // Gives each token at or above `floor` a weight, 1 for the likeliest, and returns the sum.
  double weigh(float temperature, float floor);
  float weight(Token token) const { return weights_[token]; }
  // Narrows the tokens in play to those heavier than `pivot`, and returns their weight.
  double keep_above(float pivot);
  // The token in play that lies at `fraction` of their weight.
  Token pick(double fraction) const;
  // The weight of the tokens in play that are heavier than `pivot`.
  double weight_above(float pivot) const;

 private:
  size_t blocks() const { return block_peaks_.size(); }
  size_t block_size(size_t block) const;
  std::span<Candidate> select(size_t count);

  const Kernels& kernels_;
  std::span<const float> logits_;
  bool has_nan_ = false;
  float peak_ = 0;
  float pivot_ = 0;
  double total_ = 0;
  std::vector<float> block_peaks_;
  std::vector<float> block_weights_;
  std::vector<float> weights_;
  std::vector<Candidate> candidates_;
};

}  // namespace plateau
