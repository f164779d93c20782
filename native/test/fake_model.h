// A model with a real pool of cells. Its logits are a hash of all that a sequence holds, so a job that
// sees one wrong cell gives other tokens than it does alone.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "core/model.h"
#include "core/shape.h"
#include "sampler/random.h"
#include "test/allocations.h"

namespace plateau {

class FakeModel final : public Model {
 public:
  static constexpr Token kTokens = 24;
  static constexpr Token kEnd = kTokens - 1;

  FakeModel(const Shape& shape, ModelTraits traits)
      : shape_(shape), traits_(traits), sequences_(shape.sequences()) {
    for (Token token = 0; token < kEnd; ++token) {
      vocabulary_.add(std::string(1 + token % 2, static_cast<char>('a' + token % 5)), TokenKind::kText);
    }
    vocabulary_.add("</s>", TokenKind::kEnd);
  }

  static uint64_t fold(uint64_t hash, int value) { return hash * 1000003 + static_cast<uint64_t>(value + 2); }

  static std::vector<float> logits_for(uint64_t hash) {
    Random random(hash, 0);
    std::vector<float> logits(kTokens);
    for (float& logit : logits) logit = static_cast<float>(6 * random.uniform());
    return logits;
  }

  const ModelTraits& traits() const override { return traits_; }
  const Vocabulary& vocabulary() const override { return vocabulary_; }

  bool encode(std::span<const EncoderInput> inputs, int /*adapter*/) override {
    const Uncounted uncounted;
    encoded_.clear();
    size_t tokens = 0;
    for (const auto& [prompt, sequences] : inputs) {
      tokens += prompt.size();
      for (const SequenceId id : sequences) {
        for (const Token token : prompt) encoded_[id] = fold(encoded_[id], token);
      }
    }
    EXPECT_LE(tokens, shape_.step_tokens);
    return !fails();
  }

  bool decode(std::span<const StepToken> tokens, int adapter) override {
    const Uncounted uncounted;
    logits_.clear();
    EXPECT_LE(tokens.size(), shape_.step_tokens);
    for (int index = 0; index < std::ssize(tokens); ++index) {
      const auto& [token, position, id, wants_logits] = tokens[index];
      EXPECT_EQ(position, sequences_[id].size());
      sequences_[id].push_back(std::make_shared<Cell>(Cell{token, adapter}));
      if (wants_logits) logits_[index] = logits_for(hash_of(id));
    }
    EXPECT_LE(logits_.size(), shape_.step_outputs);
    EXPECT_LE(cells_used(), shape_.kv_tokens);
    tokens_decoded += std::ssize(tokens);
    return !fails();
  }

  std::span<const float> logits(int index) override { return logits_.at(index); }

  void share(SequenceId from, SequenceId to, int begin, int end) override {
    const Uncounted uncounted;
    ASSERT_EQ(begin, sequences_[to].size());
    ASSERT_LE(end, sequences_[from].size());
    sequences_[to].insert(sequences_[to].end(), sequences_[from].begin() + begin,
                          sequences_[from].begin() + end);
  }

  void truncate(SequenceId id, int begin) override {
    if (!leaks && begin < cells_held(id)) sequences_[id].resize(begin);
  }

  int cells_held(SequenceId id) const override { return static_cast<int>(sequences_[id].size()); }

  void clear() override {
    for (auto& cells : sequences_) cells.clear();
  }

  int64_t cells_used() const {
    std::set<const Cell*> distinct;
    for (const auto& cells : sequences_) {
      for (const auto& cell : cells) distinct.insert(cell.get());
    }
    return std::ssize(distinct);
  }

  std::function<bool()> fails = [] { return false; };
  bool leaks = false;
  int64_t tokens_decoded = 0;

 private:
  struct Cell {
    Token token;
    int adapter;
  };

  uint64_t hash_of(SequenceId id) const {
    uint64_t hash = traits_.decoder_start ? encoded_.at(id) : 0;
    for (const auto& cell : sequences_[id]) hash = fold(fold(hash, cell->token), cell->adapter);
    return hash;
  }

  Shape shape_;
  ModelTraits traits_;
  Vocabulary vocabulary_;
  std::vector<std::vector<std::shared_ptr<Cell>>> sequences_;
  std::map<SequenceId, uint64_t> encoded_;
  std::map<int, std::vector<float>> logits_;
};

}  // namespace plateau
