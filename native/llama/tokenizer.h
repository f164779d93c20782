// A view of a loaded model's tokenizer.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/vocabulary.h"

struct llama_vocab;

namespace plateau {

// A control token that text can spell.
struct SpecialToken {
  Token token;
  bool strips_left;
  bool strips_right;
};

class Tokenizer {
 public:
  explicit Tokenizer(const llama_vocab* vocab);

  // Gives no control token, whatever the text spells, and adds no BOS or EOS. Text that `continues` other
  // text gets no SentencePiece space before it.
  std::vector<Token> tokenize(std::string_view text, bool continues) const;

  Vocabulary vocabulary() const;
  std::vector<SpecialToken> special_tokens() const;
  std::optional<Token> bos() const;
  std::optional<Token> eos() const;
  std::optional<Token> separator() const;
  bool is_word_piece() const;
  bool adds_bos() const;
  bool adds_eos() const;
  bool adds_space_prefix() const;
  // Whether it has the fault that llama/internals/cased_words.h describes, because the hook could not be set.
  bool misplits_cased_words() const;

 private:
  TokenKind kind_of(Token token) const;

  const llama_vocab* vocab_;
  bool knows_unicode_case_;
};

}  // namespace plateau
