// The vocabulary's text as a trie in one array, in depth-first order, so that a walk reads memory forwards.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "core/vocabulary.h"

namespace plateau::grammar {

class TokenTrie {
 public:
  static constexpr size_t kMaxTokenBytes = 255;

  struct Node {
    uint32_t byte : 8;
    uint32_t end : 24;    // Where the node's descendants end, which is at its next sibling if it has one.
    uint32_t depth : 8;   // How many bytes come before this one.
    uint32_t token : 24;  // The token that ends here, or else the size of the vocabulary.
  };

  struct Match {
    Token token = 0;
    size_t bytes = 0;                // 0 if the text starts with no token.
    std::optional<uint32_t> ending;  // The node for the whole text, if it has one.
  };

  // Whether the trie holds this token. A grammar allows no other as text.
  static bool spells_text(const Vocabulary& vocabulary, Token token) {
    const size_t bytes = vocabulary.piece(token).size();
    return !vocabulary.is_control(token) && bytes > 0 && bytes <= kMaxTokenBytes;
  }

  explicit TokenTrie(const Vocabulary& vocabulary);

  std::span<const Node> nodes() const { return nodes_; }
  // The longest token that `text` starts with. The text is not empty.
  Match longest(std::string_view text) const;

 private:
  std::vector<Node> nodes_;
  std::array<uint32_t, 256> roots_{};  // For each first byte, a node at or before its own.
  uint32_t no_token_;
};

}  // namespace plateau::grammar
