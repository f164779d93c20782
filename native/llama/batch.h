// The arrays behind a llama_batch, allocated once.
#pragma once

#include <llama.h>

#include <span>
#include <vector>

#include "core/check.h"
#include "core/model.h"

namespace plateau {

class Batch {
 public:
  explicit Batch(size_t capacity)
      : tokens_(capacity),
        positions_(capacity),
        sequence_counts_(capacity),
        sequences_(capacity),
        outputs_(capacity) {}

  void clear() { size_ = 0; }

  // `sequences` must stay where it is until the batch has run.
  void add(Token token, int position, std::span<const SequenceId> sequences, bool wants_logits) {
    check(size_ < tokens_.size(), "a step fits its batch");
    tokens_[size_] = token;
    positions_[size_] = position;
    sequence_counts_[size_] = static_cast<int32_t>(sequences.size());
    sequences_[size_] = const_cast<SequenceId*>(sequences.data());  // llama.cpp only reads them.
    outputs_[size_++] = wants_logits ? 1 : 0;
  }

  llama_batch view() {
    return {static_cast<int32_t>(size_), tokens_.data(),    nullptr,        positions_.data(),
            sequence_counts_.data(),     sequences_.data(), outputs_.data()};
  }

 private:
  size_t size_ = 0;
  std::vector<llama_token> tokens_;
  std::vector<llama_pos> positions_;
  std::vector<int32_t> sequence_counts_;
  std::vector<llama_seq_id*> sequences_;
  std::vector<int8_t> outputs_;
};

}  // namespace plateau
