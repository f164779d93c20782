// Drawing under a grammar: how often it takes a full mask, and that the short cut changes no odds.
#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <vector>

#include "grammar/grammars.h"
#include "grammar/program.h"
#include "sampler/sampler.h"

namespace plateau::grammar {
namespace {

constexpr int kDraws = 20'000;

// A real constraint that wants "a" or "b", with a count of its masks.
class GrammarSamplingTest : public testing::Test, Constraint {
 protected:
  GrammarSamplingTest() {
    for (const char* piece : {"a", "b", "c"}) vocabulary_.add(piece, TokenKind::kText);
    grammars_ = make_grammars(vocabulary_);
    arena_ = std::make_unique<Arena>(grammars_->max_arena_bytes());
    inner_ = grammars_->start({reinterpret_cast<const uint8_t*>(words_.data()), sizeof(words_)}, *arena_);
  }

  // The share of the draws that each token gets, from a model with these odds.
  std::array<double, 3> shares(const std::array<float, 3>& odds, const Sampling& sampling) {
    const std::array<float, 3> logits{std::log(odds[0]), std::log(odds[1]), std::log(odds[2])};
    Sampler sampler(logits.size());
    Random random(1, 0);
    std::array<int, 3> counts{};
    for (int draw = 0; draw < kDraws; ++draw) {
      const std::optional<Token> proposal = sampler.draw(logits, sampling, {}, this, random);
      ++counts.at(sampler.constrain(proposal, logits, sampling, {}, *this, random).value_or(2));
    }
    return {counts[0] / double{kDraws}, counts[1] / double{kDraws}, counts[2] / double{kDraws}};
  }

  int masks_ = 0;

 private:
  bool allows(Token token) override { return inner_->allows(token); }
  void mask(std::span<float> logits) override {
    ++masks_;
    inner_->mask(logits);
  }
  void accept(Token token) override { inner_->accept(token); }
  size_t forced(std::span<Token> tokens) override { return inner_->forced(tokens); }
  bool finished() const override { return inner_->finished(); }
  bool exhausted() const override { return inner_->exhausted(); }

  std::array<uint32_t, 3> words_{kVersionWord,
                                 (('a' + ('b' * 256U)) << 4U) | static_cast<uint32_t>(Op::kByte),
                                 static_cast<uint32_t>(Op::kReturn)};
  Vocabulary vocabulary_;
  std::unique_ptr<Grammars> grammars_;
  std::unique_ptr<Arena> arena_;
  Constraint* inner_ = nullptr;
};

TEST_F(GrammarSamplingTest, AGreedyDrawMasksOnlyIfTheLikeliestTokenIsRefused) {
  EXPECT_EQ(shares({0.3F, 0.6F, 0.1F}, {})[1], 1);
  EXPECT_EQ(masks_, 0);
  EXPECT_EQ(shares({0.1F, 0.3F, 0.6F}, {})[1], 1);
  EXPECT_EQ(masks_, kDraws);
}

TEST_F(GrammarSamplingTest, ARandomDrawMasksAsOftenAsTheModelStraysAndKeepsTheOdds) {
  Sampling sampling;
  sampling.temperature = 1;
  const auto drawn = shares({0.2F, 0.6F, 0.2F}, sampling);
  EXPECT_NEAR(drawn[0], 0.25, 0.01);
  EXPECT_EQ(drawn[2], 0);
  EXPECT_NEAR(masks_ / double{kDraws}, 0.2, 0.01);
}

TEST_F(GrammarSamplingTest, ACutAppliesToTheTokensThatAreAllowed) {
  Sampling sampling;
  sampling.temperature = 1;
  sampling.top_k = 2;
  EXPECT_NEAR(shares({0.1F, 0.3F, 0.6F}, sampling)[0], 0.25, 0.01);
}

}  // namespace
}  // namespace plateau::grammar
