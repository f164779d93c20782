#include "llama/tokenizer.h"

#include <llama.h>

#include <algorithm>
#include <string>

#include "llama/internals/cased_words.h"
#include "llama/internals/control_tokens.h"
#include "llama/internals/members.h"

namespace plateau {
namespace {

std::optional<Token> if_set(llama_token token) {
  return token == LLAMA_TOKEN_NULL ? std::nullopt : std::optional(token);
}

}  // namespace

Tokenizer::Tokenizer(const llama_vocab* vocab)
    : vocab_(vocab), knows_unicode_case_(split_words_by_unicode_case()) {}

bool Tokenizer::misplits_cased_words() const { return !knows_unicode_case_ && splits_words_by_case(*vocab_); }

std::vector<Token> Tokenizer::tokenize(std::string_view text, bool continues) const {
  const auto run = [&](const std::string& whole) {
    return spell_out_control_tokens(*vocab_, tokenize_text(*vocab_, whole));
  };
  if (!continues || llama_vocab_type(vocab_) != LLAMA_VOCAB_TYPE_SPM || !adds_space_prefix()) {
    return run(std::string(text));
  }
  // The space cannot be turned off, so let it fall on a newline, which merges with nothing, and drop both.
  std::vector<Token> tokens = run(std::string("\n").append(text));
  tokens.erase(tokens.begin(), tokens.begin() + std::min(std::ssize(run("\n")), std::ssize(tokens)));
  return tokens;
}

TokenKind Tokenizer::kind_of(Token token) const {
  const llama_token_attr attributes = llama_vocab_get_attr(vocab_, token);
  // A token that really ends the text is no longer user-defined: see `restore_control_tokens`.
  if (llama_vocab_is_eog(vocab_, token) && attributes != LLAMA_TOKEN_ATTR_USER_DEFINED)
    return TokenKind::kEnd;
  if ((attributes & (LLAMA_TOKEN_ATTR_CONTROL | LLAMA_TOKEN_ATTR_UNKNOWN | LLAMA_TOKEN_ATTR_UNUSED)) != 0) {
    return TokenKind::kControl;
  }
  return (attributes & LLAMA_TOKEN_ATTR_USER_DEFINED) != 0 ? TokenKind::kMarker : TokenKind::kText;
}

Vocabulary Tokenizer::vocabulary() const {
  Vocabulary vocabulary;
  for (Token token = 0; token < llama_vocab_n_tokens(vocab_); ++token) {
    vocabulary.add(piece_of(*vocab_, token), kind_of(token));
  }
  return vocabulary;
}

std::vector<SpecialToken> Tokenizer::special_tokens() const {
  std::vector<SpecialToken> special;
  for (Token token = 0; token < llama_vocab_n_tokens(vocab_); ++token) {
    const llama_token_attr attributes = llama_vocab_get_attr(vocab_, token);
    if ((attributes & (LLAMA_TOKEN_ATTR_CONTROL | LLAMA_TOKEN_ATTR_UNKNOWN)) == 0) continue;
    special.push_back(
        {token, (attributes & LLAMA_TOKEN_ATTR_LSTRIP) != 0, (attributes & LLAMA_TOKEN_ATTR_RSTRIP) != 0});
  }
  return special;
}

std::optional<Token> Tokenizer::bos() const { return if_set(llama_vocab_bos(vocab_)); }
std::optional<Token> Tokenizer::eos() const { return if_set(llama_vocab_eos(vocab_)); }
std::optional<Token> Tokenizer::separator() const { return if_set(llama_vocab_sep(vocab_)); }
bool Tokenizer::is_word_piece() const { return llama_vocab_type(vocab_) == LLAMA_VOCAB_TYPE_WPM; }
bool Tokenizer::adds_bos() const { return llama_vocab_get_add_bos(vocab_); }
bool Tokenizer::adds_eos() const { return llama_vocab_get_add_eos(vocab_); }
bool Tokenizer::adds_space_prefix() const { return has_space_prefix(*vocab_); }

}  // namespace plateau
