// Splits text that a grammar forces into the tokens that the model would have met it in.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string_view>

#include "core/vocabulary.h"
#include "grammar/token_trie.h"

namespace plateau::grammar {

// Byte-pair encoding without its table: vocabularies number their tokens in the order of their merges, so the
// pair to join next is the one that makes the lowest id. llama.cpp's own tokenizer would allocate.
class Merges {
 public:
  static constexpr size_t kMaxBytes = 256;

  // Stops early at a byte that no token spells.
  Merges(const Vocabulary& vocabulary, const TokenTrie& trie, std::string_view text);

  std::span<const Token> tokens() const { return std::span(tokens_).first(count_); }

 private:
  void split(std::string_view text);
  Token joined(size_t index, std::string_view text) const;

  const Vocabulary& vocabulary_;
  const TokenTrie& trie_;
  std::array<Token, kMaxBytes> tokens_{};
  std::array<size_t, kMaxBytes + 1> starts_{};
  size_t count_ = 0;
};

}  // namespace plateau::grammar
