// Constraints: the matcher's answers about bytes, as answers about tokens.
#include "grammar/grammars.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <optional>
#include <vector>

#include "grammar/matcher.h"
#include "grammar/merges.h"
#include "grammar/token_trie.h"

namespace plateau::grammar {
namespace {

// What all constraints borrow for the length of a call.
struct Shared {
  explicit Shared(const Vocabulary& tokens) : vocabulary(tokens), trie(tokens), allowed(tokens.size() + 1) {}

  const Vocabulary& vocabulary;
  TokenTrie trie;
  Matcher matcher;
  std::vector<uint8_t> allowed;  // The extra entry takes the marks of trie nodes that end no token.
};

class GrammarConstraint final : public Constraint {
 public:
  void start(Shared& shared, Program program) {
    shared_ = &shared;
    program_ = program;
    position_.threads[0] = {kEntry, 0, kNoCaller};
    position_.thread_count = 1;
    position_.caller_count = kNoCaller + 1;
    move_to(begin());
  }

  bool allows(Token token) override {
    work_since_draw_ = 0;
    if (shared_->vocabulary.is_end(token)) return complete_;
    if (shared_->vocabulary.piece(token).size() < least_bytes_) return false;
    const State state = after(begin(), token);
    exhausted_ |= matcher().exhausted();
    return state != kDead;
  }

  void mask(std::span<float> logits) override {
    work_since_draw_ = 0;
    std::vector<uint8_t>& allowed = shared_->allowed;
    check(logits.size() + 1 == allowed.size(), "a mask covers the vocabulary");
    std::fill(allowed.begin(), allowed.end(), 0);
    const State state = begin();
    for (const Thread& thread : matcher().readers(state)) {
      const Instruction wanted = program_[thread.pc];
      if (wanted.op() != Op::kToken) continue;
      allowed[wanted.operand()] = after(state, static_cast<Token>(wanted.operand())) != kDead ? 1 : 0;
    }
    for (const Token token : shared_->vocabulary.end_tokens()) allowed[token] = complete_ ? 1 : 0;
    mark_text_tokens(state);
    exhausted_ |= matcher().exhausted();

    // Written without a branch, so that it runs on vector registers.
    const uint8_t* __restrict marks = allowed.data();
    float* __restrict values = logits.data();
    const auto refused = std::bit_cast<uint32_t>(-std::numeric_limits<float>::infinity());
    for (size_t token = 0, count = logits.size(); token < count; ++token) {
      const uint32_t keep = 0U - marks[token];
      values[token] =
          std::bit_cast<float>((std::bit_cast<uint32_t>(values[token]) & keep) | (refused & ~keep));
    }
  }

  void accept(Token token) override {
    if (!shared_->vocabulary.is_end(token)) move_to(after(begin(), token));
  }

  size_t forced(std::span<Token> tokens) override {
    // A run of forced tokens holds up the whole step, so it has one budget. After that, a token is drawn.
    if (!only_read_ || tokens.empty() || work_since_draw_ > Matcher::kMaxWork) return 0;
    if (only_read_->op() == Op::kToken) {
      tokens[0] = static_cast<Token>(only_read_->operand());
      return 1;
    }
    std::array<char, Merges::kMaxBytes> text{};
    size_t bytes = 0;
    State state = begin();
    for (; bytes < text.size() && !matcher().crowded(); ++bytes) {
      const std::optional<Instruction> read = only_read(state);
      if (!read || read->op() != Op::kByte) break;
      text[bytes] = static_cast<char>(read->low());
      state = matcher().after_byte(state, read->low());
    }
    // Forcing is only a short cut: where it finds no way on, sampling gets to the same place and reports it.
    const size_t count = state == kDead ? 0 : spell({text.data(), bytes}, state, tokens);
    work_since_draw_ += matcher().work();
    return count;
  }

  bool finished() const override { return finished_; }
  bool exhausted() const override { return exhausted_; }

 private:
  Matcher& matcher() const { return shared_->matcher; }
  State begin() { return matcher().begin(program_, position_); }

  State after(State state, Token token) {
    const Vocabulary& vocabulary = shared_->vocabulary;
    if (!TokenTrie::spells_text(vocabulary, token)) return matcher().after_control(state, token);
    for (const char byte : vocabulary.piece(token)) state = matcher().after_byte(state, byte);
    return state;
  }

  void move_to(State state) {
    least_bytes_ = 0;
    complete_ = matcher().complete(state);
    finished_ = complete_ && matcher().readers(state).empty();
    only_read_ = only_read(state);
    matcher().save(state, position_);
    work_since_draw_ += matcher().work();
    exhausted_ |= state == kDead || matcher().exhausted();
  }

  // The one byte or control token that must come next, if there is no choice.
  std::optional<Instruction> only_read(State state) const {
    const std::span<const Thread> readers = matcher().readers(state);
    if (readers.empty() || matcher().complete(state)) return std::nullopt;
    const Instruction first = program_[readers[0].pc];
    if (first.op() == Op::kByte && first.low() != first.high()) return std::nullopt;
    const auto agrees = [&](const Thread& thread) { return program_[thread.pc].word == first.word; };
    return std::all_of(readers.begin(), readers.end(), agrees) ? std::optional(first) : std::nullopt;
  }

  // Walks the trie, and skips all that lies below a byte that the grammar refuses.
  void mark_text_tokens(State start) {
    Matcher& matcher = shared_->matcher;
    const std::span<const TokenTrie::Node> nodes = shared_->trie.nodes();
    uint8_t* const allowed = shared_->allowed.data();
    const size_t least_bytes = least_bytes_;
    std::array<uint8_t, TokenTrie::kMaxTokenBytes> bytes{};
    std::array<State, TokenTrie::kMaxTokenBytes + 1> states{start};
    for (size_t index = 0; index < nodes.size();) {
      const TokenTrie::Node node = nodes[index];
      if (!matcher.remembers(states[node.depth], node.byte) && matcher.crowded()) {
        if (matcher.exhausted()) return;
        states[0] = matcher.rewind();
        for (size_t at = 0; at < node.depth; ++at) states[at + 1] = matcher.after_byte(states[at], bytes[at]);
      }
      const State state = matcher.after_byte(states[node.depth], node.byte);
      if (state == kDead) {
        index = node.end;
        continue;
      }
      bytes[node.depth] = node.byte;
      states[node.depth + 1] = state;
      allowed[node.token] = node.depth + size_t{1} >= least_bytes ? 1 : 0;
      ++index;
    }
  }

  // Where a token could run on past the text, as `":"` does into `":"/`, the model has met that one in
  // training, so the choice stays with it. It may not fall short, though: nothing like that was in training.
  size_t spell(std::string_view text, State after_text, std::span<Token> tokens) {
    const Merges merges(shared_->vocabulary, shared_->trie, text);
    size_t count = 0;
    for (const Token token : merges.tokens().first(std::min(merges.tokens().size(), tokens.size()))) {
      const size_t bytes = shared_->vocabulary.piece(token).size();
      if (could_run_on(text, after_text)) {
        if (count == 0) least_bytes_ = bytes;
        break;
      }
      tokens[count++] = token;
      text.remove_prefix(bytes);
    }
    return count;
  }

  // Whether the grammar allows a token that starts with all of `text` and is longer.
  bool could_run_on(std::string_view text, State after_text) {
    const std::optional<uint32_t> parent = shared_->trie.longest(text).ending;
    if (!parent) return false;
    const std::span<const TokenTrie::Node> nodes = shared_->trie.nodes();
    std::array<State, TokenTrie::kMaxTokenBytes + 1> states{};
    states[text.size()] = after_text;
    for (uint32_t index = *parent + 1; index < nodes[*parent].end;) {
      const TokenTrie::Node node = nodes[index];
      const State state = matcher().after_byte(states[node.depth], node.byte);
      if (state != kDead && shared_->vocabulary.contains(node.token)) return true;
      states[node.depth + 1] = state;
      index = state == kDead ? node.end : index + 1;
    }
    return false;
  }

  Shared* shared_ = nullptr;
  Program program_;
  Position position_{};
  std::optional<Instruction> only_read_;
  size_t least_bytes_ = 0;  // Of the next token.
  uint64_t work_since_draw_ = 0;
  bool complete_ = false;
  bool finished_ = false;
  bool exhausted_ = false;
};

class TrieGrammars final : public Grammars {
 public:
  explicit TrieGrammars(const Vocabulary& vocabulary) : shared_(vocabulary) {}

  const char* problem_with(std::span<const uint8_t> grammar) const override {
    return grammar::problem_with(grammar, shared_.vocabulary);
  }

  size_t shared_bytes() const override {
    return sizeof(*this) + shared_.trie.nodes().size_bytes() + shared_.matcher.bytes() +
           shared_.allowed.size();
  }

  size_t max_arena_bytes() const override { return Arena::bytes_for<GrammarConstraint>(1); }

  Constraint* start(std::span<const uint8_t> grammar, Arena& arena) override {
    GrammarConstraint& constraint = arena.take<GrammarConstraint>(1).front();
    constraint.start(shared_, program_in(grammar));
    return &constraint;
  }

 private:
  Shared shared_;
};

}  // namespace
}  // namespace plateau::grammar

std::unique_ptr<plateau::Grammars> plateau::make_grammars(const Vocabulary& vocabulary) {
  return std::make_unique<grammar::TrieGrammars>(vocabulary);
}
