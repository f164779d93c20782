// A grammar is a pattern with one byte for each token: that very token, or `kAnyEven`.
#pragma once

#include <algorithm>
#include <limits>

#include "core/constraint.h"

namespace plateau {

class Pattern final : public Constraint {
 public:
  static constexpr uint8_t kAnyEven = 255;

  bool allows(Token token) override { return rest[0] == kAnyEven ? token % 2 == 0 : token == rest[0]; }

  void mask(std::span<float> logits) override {
    for (Token token = 0; token < std::ssize(logits); ++token) {
      if (!allows(token)) logits[token] = -std::numeric_limits<float>::infinity();
    }
  }

  void accept(Token token) override {
    check(allows(token), "only an allowed token is accepted");
    rest = rest.subspan(1);
  }

  size_t forced(std::span<Token> tokens) override {
    const auto count =
        std::min<size_t>(std::find(rest.begin(), rest.end(), kAnyEven) - rest.begin(), tokens.size());
    std::copy_n(rest.begin(), count, tokens.begin());
    return count;
  }

  bool finished() const override { return rest.empty(); }
  bool exhausted() const override { return false; }

  std::span<const uint8_t> rest;
};

class FakeGrammars final : public Grammars {
 public:
  const char* problem_with(std::span<const uint8_t> /*grammar*/) const override { return nullptr; }
  size_t shared_bytes() const override { return 0; }
  size_t max_arena_bytes() const override { return Arena::bytes_for<Pattern>(1); }

  Constraint* start(std::span<const uint8_t> grammar, Arena& arena) override {
    Pattern& pattern = arena.take<Pattern>(1)[0];
    pattern.rest = grammar;
    return &pattern;
  }
};

}  // namespace plateau
