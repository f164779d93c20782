// The matcher against small hand-written programs, and against a plain search on random ones.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "grammar/grammars.h"
#include "grammar/program.h"

namespace plateau::grammar {
namespace {

using Words = std::vector<uint32_t>;

uint32_t word(Op op, size_t operand = 0) {
  return static_cast<uint32_t>(operand << 4U) | static_cast<uint32_t>(op);
}
uint32_t bytes(uint8_t low, uint8_t high) { return word(Op::kByte, low + (high * 256)); }
uint32_t byte(char value) { return bytes(value, value); }
const uint32_t kReturn = word(Op::kReturn);

// Operands count from 1, where the first of `code` lands.
Words program(const std::string& text, const Words& code = {kReturn}) {
  Words words{kVersionWord};
  for (const char value : text) words.push_back(byte(value));
  words.insert(words.end(), code.begin(), code.end());
  return words;
}

std::span<const uint8_t> bytes_of(const Words& words) {
  return {reinterpret_cast<const uint8_t*>(words.data()), words.size() * sizeof(uint32_t)};
}

class GrammarTest : public testing::Test {
 protected:
  // The pieces come first, then a marker, a control token and the end.
  void use(const std::vector<std::string>& pieces) {
    for (const std::string& piece : pieces) vocabulary_.add(piece, TokenKind::kText);
    vocabulary_.add("<call>", TokenKind::kMarker);
    vocabulary_.add("[CALL]", TokenKind::kControl);
    vocabulary_.add("</s>", TokenKind::kEnd);
    grammars_ = make_grammars(vocabulary_);
    arena_ = std::make_unique<Arena>(grammars_->max_arena_bytes());
  }

  Constraint& start(Words words) {
    words_ = std::move(words);
    EXPECT_STREQ(grammars_->problem_with(bytes_of(words_)), nullptr);
    arena_->reset();
    return *grammars_->start(bytes_of(words_), *arena_);
  }

  Token token(std::string_view piece) const {
    Token found = 0;
    while (vocabulary_.piece(found) != piece) ++found;
    return found;
  }

  // The pieces that a mask leaves. Each token's own check must agree.
  std::vector<std::string> allowed(Constraint& constraint) const {
    std::vector<float> logits(vocabulary_.size(), 1.5F);
    constraint.mask(logits);
    std::vector<std::string> pieces;
    for (Token each = 0; each < vocabulary_.size(); ++each) {
      EXPECT_EQ(logits[each], constraint.allows(each) ? 1.5F : -INFINITY) << vocabulary_.piece(each);
      if (logits[each] > 0) pieces.emplace_back(vocabulary_.piece(each));
    }
    return pieces;
  }

  // Accepts what is forced, as the sampler does.
  std::vector<std::string> take_forced(Constraint& constraint) const {
    std::vector<std::string> pieces;
    std::array<Token, 3> tokens{};
    while (const size_t count = constraint.forced(tokens)) {
      for (const Token each : std::span(tokens).first(count)) {
        constraint.accept(each);
        pieces.emplace_back(vocabulary_.piece(each));
      }
    }
    return pieces;
  }

  Vocabulary vocabulary_;
  std::unique_ptr<Grammars> grammars_;
  std::unique_ptr<Arena> arena_;
  Words words_;
};

using Pieces = std::vector<std::string>;

TEST_F(GrammarTest, AllowsTheEndOnlyWhereTheTextIsComplete) {
  use({"a", "b", "ab", "abb", "ba", "", "a"});
  Constraint& constraint = start(program("a", {word(Op::kFork, 4), byte('b'), kReturn}));
  EXPECT_EQ(allowed(constraint), (Pieces{"a", "ab", "a"}));
  constraint.accept(token("a"));
  EXPECT_EQ(allowed(constraint), (Pieces{"b", "</s>"}));
  EXPECT_FALSE(constraint.finished());
  constraint.accept(token("b"));
  EXPECT_TRUE(constraint.finished());
  EXPECT_FALSE(constraint.exhausted());
}

TEST_F(GrammarTest, TextCannotSpellAControlToken) {
  use({"[CALL", "]", "x"});
  Constraint& spelled = start(program("[CALL]"));
  EXPECT_EQ(allowed(spelled), Pieces{"[CALL"});
  Constraint& named = start(program("", {word(Op::kToken, token("[CALL]")), byte('x'), kReturn}));
  EXPECT_EQ(allowed(named), Pieces{"[CALL]"});
  EXPECT_EQ(take_forced(named), (Pieces{"[CALL]", "x"}));
  EXPECT_TRUE(named.finished());
}

TEST_F(GrammarTest, ForcesTokensInTheOrderOfTheirMerges) {
  use({"a", "b", "c", "d", "<", ">", "l", "cd", "ab", "abc", "><", "é", "\xC3", "\xA9"});
  Constraint& constraint = start(program("abcd><call>éabc"));
  EXPECT_EQ(take_forced(constraint), (Pieces{"ab", "cd", ">", "<call>", "é", "abc"}));
  EXPECT_TRUE(constraint.finished());
}

TEST_F(GrammarTest, LeavesTheModelATokenThatCouldRunOnButNotAShorterOne) {
  use({"k", ":", "'", "x", "y", ":'", ":'x", ":'z", "k:'xz"});
  Constraint& constraint = start(program("k:'", {bytes('x', 'y'), kReturn}));
  EXPECT_EQ(take_forced(constraint), Pieces{"k"});
  EXPECT_EQ(allowed(constraint), (Pieces{":'", ":'x"}));
  constraint.accept(token(":'"));
  EXPECT_EQ(allowed(constraint), (Pieces{"x", "y"}));
}

TEST_F(GrammarTest, ForcesATextLongerThanOneCallCovers) {
  use({"a", "b", "ab"});
  std::string text = "b";
  for (int count = 0; count < 1000; ++count) text += "ab";
  Constraint& constraint = start(program(text));
  EXPECT_EQ(take_forced(constraint).size(), 1001);
  EXPECT_TRUE(constraint.finished());
}

TEST_F(GrammarTest, MasksRightWhenAWalkMeetsMoreStatesThanItHasRoomFor) {
  std::vector<std::string> pieces;
  for (int bits = 0; bits < 4096; ++bits) {
    pieces.emplace_back();
    for (int bit = 0; bit < 12; ++bit) pieces.back() += (bits >> bit) % 2 == 1 ? 'b' : 'a';
  }
  use(pieces);
  // Each text gets a stack of its own.
  Constraint& constraint = start(program("", {word(Op::kFork, 5), byte('a'), word(Op::kCall, 1), kReturn,
                                              byte('b'), word(Op::kCall, 1), kReturn}));
  EXPECT_EQ(allowed(constraint).size(), 4096);
  EXPECT_FALSE(constraint.exhausted());
}

TEST_F(GrammarTest, GivesUpOnALoopThatNeverReads) {
  use({"a"});
  EXPECT_TRUE(start(program("", {word(Op::kCount), word(Op::kFork, 1), byte('a'), kReturn})).exhausted());
}

TEST_F(GrammarTest, GivesUpOnAMaskThatIsTooMuchWorkAndServesTheNextGrammar) {
  std::vector<std::string> pieces;
  for (char first = 'a'; first <= 'z'; ++first) {
    for (char second = 'a'; second <= 'z'; ++second) {
      for (char third = 'a'; third <= 'z'; ++third) pieces.push_back({first, second, third});
    }
  }
  use(pieces);
  // A thousand threads, and each text leaves a different set of them.
  Words code;
  for (size_t branch = 0; branch < 1000; ++branch) {
    code.push_back(word(Op::kFork, code.size() + 6));
    for (const size_t place : {1, 7, 131}) code.push_back(bytes('a', 'z' - (branch / place % 26)));
    code.push_back(kReturn);
  }
  code.push_back(kReturn);
  Constraint& slow = start(program("", code));
  ASSERT_FALSE(slow.exhausted());
  std::vector<float> logits(vocabulary_.size());
  slow.mask(logits);
  EXPECT_TRUE(slow.exhausted());

  Constraint& next = start(program("abc"));
  EXPECT_EQ(allowed(next), Pieces{"abc"});
  EXPECT_FALSE(next.exhausted());
}

TEST_F(GrammarTest, BreaksACostlyRunOfForcedTokensIntoSteps) {
  use({"a"});
  // A thousand threads, which each want 2,000 of the same byte.
  Words code;
  for (int branch = 0; branch < 1000; ++branch) {
    const size_t loop = code.size() + 2;
    code.insert(code.end(),
                {word(Op::kFork, loop + 7), byte('a'), word(Op::kCount), word(Op::kFork, loop + 5),
                 word(Op::kAtMost, 1999), word(Op::kJump, loop), word(Op::kAtLeast, 2000), kReturn});
  }
  code.push_back(word(Op::kJump, code.size() + 1));
  Constraint& constraint = start(program("", code));
  for (int step = 0; step < 3; ++step) {
    const size_t run = take_forced(constraint).size();
    EXPECT_GT(run, 0);
    EXPECT_LT(run, 100);
    ASSERT_TRUE(constraint.allows(token("a")));
    constraint.accept(token("a"));
  }
  EXPECT_FALSE(constraint.exhausted());
}

TEST_F(GrammarTest, GivesUpOnNestingThatOutgrowsItsArena) {
  use({"["});
  Constraint& constraint = start(program("[", {word(Op::kCall, 1), kReturn}));
  int depth = 0;
  for (; !constraint.exhausted() && depth < 100'000; ++depth) constraint.accept(token("["));
  EXPECT_GT(depth, 4000);
  EXPECT_TRUE(constraint.exhausted());
  EXPECT_EQ(arena_->used_bytes(), grammars_->max_arena_bytes());
}

TEST_F(GrammarTest, AllowsNothingWhereTheVocabularyCannotSpellTheText) {
  use({"a"});
  Constraint& constraint = start(program("a{"));
  EXPECT_EQ(take_forced(constraint), Pieces{"a"});
  EXPECT_EQ(allowed(constraint), Pieces{});
  EXPECT_FALSE(constraint.exhausted());
}

TEST_F(GrammarTest, NamesTheProblemWithABrokenProgram) {
  use({"a"});
  const auto problem = [&](const Words& words) { return grammars_->problem_with(bytes_of(words)); };
  EXPECT_STREQ(problem({kVersionWord}), "the grammar is cut short");
  EXPECT_STREQ(problem({kVersionWord + 1, kReturn}), "the grammar is of an unknown version");
  EXPECT_STREQ(problem(program("a", {})), "the grammar runs past its end");
  EXPECT_STREQ(problem(program("", {word(Op::kJump, 2)})), "the grammar jumps outside itself");
  EXPECT_STREQ(problem(program("", {15, kReturn})), "the grammar has an unknown instruction");
  EXPECT_STREQ(problem(program("", {bytes('b', 'a'), kReturn})), "the grammar has an empty range of bytes");
  EXPECT_STREQ(problem(program("", {word(Op::kToken, 99), kReturn})),
               "the grammar names a control token that the model does not have");
  EXPECT_STREQ(problem(program(std::string(kMaxProgramBytes / 4, 'a'))), "the grammar is larger than 1 MiB");
}

// Whether the program matches all of `text`, by growing a set of facts until nothing is new. A fact says that
// the rule which was called at `origin` can be at `pc` with `count`, having read up to `at`.
bool matches(const Words& words, const std::string& text) {
  using Fact = std::tuple<uint32_t, size_t, uint32_t, uint32_t, size_t>;
  constexpr uint32_t kTop = 0;
  std::set<Fact> facts{{kTop, 0, kEntry, 0, 0}};
  for (size_t known = 0; known != facts.size();) {
    known = facts.size();
    for (const auto& [rule, origin, pc, count, at] : facts) {
      const Instruction instruction{words[pc]};
      const Op op = instruction.op();
      const uint32_t operand = instruction.operand();
      if (op == Op::kReturn && rule == kTop && at == text.size()) return true;
      const bool reads = op == Op::kByte && at < text.size() && text[at] >= instruction.low() &&
                         text[at] <= instruction.high();
      const bool holds = (op == Op::kAtLeast && count >= operand) || (op == Op::kAtMost && count <= operand);
      if (reads) facts.emplace(rule, origin, pc + 1, count, at + 1);
      if (holds || op == Op::kFork) facts.emplace(rule, origin, pc + 1, count, at);
      if (op == Op::kFork || op == Op::kJump) facts.emplace(rule, origin, operand, count, at);
      if (op == Op::kCount) facts.emplace(rule, origin, pc + 1, std::min(count + 1, 4U), at);
      if (op != Op::kCall) continue;
      facts.emplace(operand, at, operand, 0, at);
      for (const auto& [callee, start, last, unused, end] : facts) {
        if (callee == operand && start == at && words[last] == kReturn)
          facts.emplace(rule, origin, pc + 1, count, end);
      }
    }
  }
  return false;
}

Words random_program(std::mt19937& random) {
  const size_t length = 3 + (random() % 10);
  Words code;
  while (code.size() < length) {
    const size_t target = 1 + (random() % length);
    const size_t limit = random() % 3;
    const Words choices{byte('a'),
                        byte('b'),
                        bytes('a', 'b'),
                        word(Op::kFork, target),
                        word(Op::kFork, target),
                        word(Op::kJump, target),
                        word(Op::kCall, target),
                        word(Op::kCall, target),
                        kReturn,
                        word(Op::kCount),
                        word(Op::kAtLeast, limit),
                        word(Op::kAtMost, limit)};
    code.push_back(choices[random() % choices.size()]);
  }
  code.push_back(kReturn);
  return program("", code);
}

TEST_F(GrammarTest, AgreesWithAPlainSearchOnRandomPrograms) {
  use({"a", "b", "aa", "ab", "ba", "bab"});
  std::mt19937 random(7);
  int matched = 0;
  for (int round = 0; round < 4000; ++round) {
    Constraint& constraint = start(random_program(random));
    std::string text;
    while (!constraint.exhausted() && text.size() < 7) {
      const bool complete = constraint.allows(token("</s>"));
      ASSERT_EQ(complete, matches(words_, text)) << "round " << round << ": " << text;
      matched += complete ? 1 : 0;
      const Pieces pieces = allowed(constraint);
      const std::string next(vocabulary_.piece(static_cast<Token>(random() % 6)));
      text += next;
      if (constraint.exhausted()) break;
      if (std::find(pieces.begin(), pieces.end(), next) == pieces.end()) {
        ASSERT_FALSE(matches(words_, text)) << "round " << round << ": " << text;
        break;
      }
      constraint.accept(token(next));
    }
  }
  EXPECT_GT(matched, 1000);
}

}  // namespace
}  // namespace plateau::grammar
