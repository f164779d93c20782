// Starts from characters and markers, and joins neighbours for as long as any two make a token.
#include "grammar/merges.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "core/check.h"

namespace plateau::grammar {
namespace {

constexpr Token kNoJoin = std::numeric_limits<Token>::max();

template <typename Array>
void remove_at(Array& items, size_t index, size_t count) {
  std::shift_left(items.begin() + index, items.begin() + count, 1);
}

}  // namespace

Merges::Merges(const Vocabulary& vocabulary, const TokenTrie& trie, std::string_view text)
    : vocabulary_(vocabulary), trie_(trie) {
  check(text.size() <= kMaxBytes, "forced text fits the room for its tokens");
  split(text);
  std::array<Token, kMaxBytes> joins{};
  for (size_t index = 0; index < count_; ++index) joins[index] = joined(index, text);
  while (count_ > 1) {
    const size_t index = std::min_element(joins.begin(), joins.begin() + count_) - joins.begin();
    if (joins[index] == kNoJoin) break;
    tokens_[index] = joins[index];
    remove_at(tokens_, index + 1, count_);
    remove_at(joins, index + 1, count_);
    remove_at(starts_, index + 1, count_ + 1);
    --count_;
    joins[index] = joined(index, text);
    if (index > 0) joins[index - 1] = joined(index - 1, text);
  }
}

// SentencePiece has no tokens for parts of the characters that it knows, so those start whole.
void Merges::split(std::string_view text) {
  while (!text.empty()) {
    TokenTrie::Match match = trie_.longest(text);
    if (match.bytes == 0) return;
    if (vocabulary_.kind(match.token) != TokenKind::kMarker) {
      const int character_bytes = std::max(1, std::countl_one(static_cast<uint8_t>(text[0])));
      const TokenTrie::Match character = trie_.longest(text.substr(0, character_bytes));
      if (character.bytes > 0) match = character;
    }
    tokens_[count_] = match.token;
    starts_[count_ + 1] = starts_[count_] + match.bytes;
    ++count_;
    text.remove_prefix(match.bytes);
  }
}

// The token that the one at `index` makes with the next.
Token Merges::joined(size_t index, std::string_view text) const {
  if (index + 1 >= count_) return kNoJoin;
  const std::string_view pair = text.substr(starts_[index], starts_[index + 2] - starts_[index]);
  const TokenTrie::Match match = trie_.longest(pair);
  return match.bytes == pair.size() ? match.token : kNoJoin;
}

}  // namespace plateau::grammar
