// Each token's bytes and kind, in one table that is built before the first job.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace plateau {

using Token = int32_t;

// src/engine/vocabulary.ts reads these numbers.
enum class TokenKind : uint8_t {
  kText = 0,
  kMarker = 1,   // An added token that is part of the text, such as <tool_call>.
  kControl = 2,  // Special or unused. Its piece is its name, and it adds nothing to generated text.
  kEnd = 3,      // A control token that ends generation.
};

class Vocabulary {
 public:
  void add(std::string_view piece, TokenKind kind) {
    if (kind == TokenKind::kEnd) end_tokens_.push_back(size());
    bytes_ += piece;
    offsets_.push_back(static_cast<uint32_t>(bytes_.size()));
    kinds_.push_back(kind);
  }

  Token size() const { return static_cast<Token>(kinds_.size()); }
  bool contains(int64_t token) const { return token >= 0 && token < size(); }
  TokenKind kind(Token token) const { return kinds_[token]; }
  bool is_end(Token token) const { return kind(token) == TokenKind::kEnd; }
  bool is_control(Token token) const { return kind(token) >= TokenKind::kControl; }
  std::span<const Token> end_tokens() const { return end_tokens_; }

  std::string_view piece(Token token) const {
    return std::string_view(bytes_).substr(offsets_[token], offsets_[token + 1] - offsets_[token]);
  }

  // What the token adds to generated text.
  std::string_view text(Token token) const { return is_control(token) ? "" : piece(token); }

  std::string_view all_bytes() const { return bytes_; }
  std::span<const uint32_t> offsets() const { return offsets_; }
  std::span<const TokenKind> kinds() const { return kinds_; }

 private:
  std::string bytes_;
  std::vector<uint32_t> offsets_{0};
  std::vector<TokenKind> kinds_;
  std::vector<Token> end_tokens_;
};

}  // namespace plateau
