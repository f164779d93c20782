// Builds the trie from the sorted tokens, and looks text up in it.
#include "grammar/token_trie.h"

#include <algorithm>

#include "core/check.h"

namespace plateau::grammar {
namespace {

constexpr uint32_t kMaxIndex = (1U << 24U) - 1;

// Of tokens with the same bytes the highest comes first, since SentencePiece's fallback bytes have low ids.
std::vector<Token> sorted_text_tokens(const Vocabulary& vocabulary) {
  std::vector<Token> tokens;
  tokens.reserve(vocabulary.size());
  for (Token token = vocabulary.size() - 1; token >= 0; --token) {
    if (TokenTrie::spells_text(vocabulary, token)) tokens.push_back(token);
  }
  std::stable_sort(tokens.begin(), tokens.end(),
                   [&](Token a, Token b) { return vocabulary.piece(a) < vocabulary.piece(b); });
  return tokens;
}

// The bytes of the token at `index` that have nodes already. A token equal to the one before it still gets a
// last node of its own, so that a node never holds two.
size_t shared_bytes(const Vocabulary& vocabulary, std::span<const Token> tokens, size_t index) {
  if (index == 0) return 0;
  const std::string_view piece = vocabulary.piece(tokens[index]);
  const std::string_view before = vocabulary.piece(tokens[index - 1]);
  return std::mismatch(piece.begin(), piece.end() - 1, before.begin(), before.end()).first - piece.begin();
}

}  // namespace

TokenTrie::TokenTrie(const Vocabulary& vocabulary) : no_token_(vocabulary.size()) {
  const std::vector<Token> tokens = sorted_text_tokens(vocabulary);
  size_t node_count = 0;
  for (size_t index = 0; index < tokens.size(); ++index) {
    node_count += vocabulary.piece(tokens[index]).size() - shared_bytes(vocabulary, tokens, index);
  }
  check(node_count <= kMaxIndex && no_token_ <= kMaxIndex, "a vocabulary's trie has 24-bit indices");
  nodes_.reserve(node_count);

  std::vector<uint32_t> path;
  const auto close_path_from = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) nodes_[path.back()].end = nodes_.size() & kMaxIndex;
  };
  for (size_t index = 0; index < tokens.size(); ++index) {
    close_path_from(shared_bytes(vocabulary, tokens, index));
    for (const char byte : vocabulary.piece(tokens[index]).substr(path.size())) {
      const auto depth = static_cast<uint8_t>(path.size());
      path.push_back(static_cast<uint32_t>(nodes_.size()));
      nodes_.push_back({static_cast<uint8_t>(byte), 0, depth, no_token_ & kMaxIndex});
    }
    nodes_.back().token = static_cast<uint32_t>(tokens[index]) & kMaxIndex;
  }
  close_path_from(0);
  for (uint32_t index = 0; index < nodes_.size(); index = nodes_[index].end) {
    const uint8_t byte = nodes_[index].byte;
    if (nodes_[roots_[byte]].byte != byte) roots_[byte] = index;
  }
}

TokenTrie::Match TokenTrie::longest(std::string_view text) const {
  Match match;
  auto end = static_cast<uint32_t>(nodes_.size());
  for (uint32_t index = roots_[static_cast<uint8_t>(text[0])]; index < end;) {
    const Node node = nodes_[index];
    const auto byte = static_cast<uint8_t>(text[node.depth]);
    if (node.byte > byte) break;
    const size_t bytes = node.depth + size_t{1};
    if (node.byte == byte && node.token != no_token_ && bytes > match.bytes) {
      match.token = static_cast<Token>(node.token);
      match.bytes = bytes;
    }
    if (node.byte == byte && bytes == text.size()) match.ending = index;
    // Of equal tokens, only the last has descendants.
    const bool descend = node.byte == byte && bytes < text.size() && node.end > index + 1;
    if (descend) end = node.end;
    index = descend ? index + 1 : node.end;
  }
  return match;
}

}  // namespace plateau::grammar
