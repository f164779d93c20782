#include "llama/internals/control_tokens.h"

#include <llama-vocab.h>

#include <string>
#include <string_view>

namespace plateau {
namespace {

// Tags with no bar, such as <think> and <tool_call>, are text to the models that have them.
bool looks_like_control(std::string_view text) {
  return text.starts_with("<|") || text.starts_with("<｜") || text.ends_with("|>") ||
         text == "<start_of_turn>";
}

llama_token_attr& attributes_of(const llama_vocab& vocab, llama_token token) {
  return const_cast<llama_token_attr&>(vocab.get_token_data(token).attr);
}

}  // namespace

void restore_control_tokens(const llama_vocab& vocab) {
  for (llama_token token = 0; token < llama_vocab_n_tokens(&vocab); ++token) {
    if (!vocab.is_user_defined(token)) continue;
    const bool bounds_text = token == vocab.token_bos() || vocab.is_eog(token);
    if (!bounds_text && !looks_like_control(vocab.token_get_text(token))) continue;
    llama_token_attr& attributes = attributes_of(vocab, token);
    attributes = static_cast<llama_token_attr>((attributes & ~LLAMA_TOKEN_ATTR_USER_DEFINED) |
                                               LLAMA_TOKEN_ATTR_CONTROL);
  }
  if (vocab.get_type() == LLAMA_VOCAB_TYPE_NONE) return;
  const llama_token tag = vocab.text_to_token("</s>");
  const bool has_html_tags = vocab.text_to_token("</blockquote>") != LLAMA_TOKEN_NULL;
  if (has_html_tags && tag != LLAMA_TOKEN_NULL && tag != vocab.token_eos())
    attributes_of(vocab, tag) = LLAMA_TOKEN_ATTR_USER_DEFINED;
}

std::vector<llama_token> spell_out_control_tokens(const llama_vocab& vocab, std::vector<llama_token> tokens) {
  if (vocab.get_type() != LLAMA_VOCAB_TYPE_SPM) return tokens;
  std::vector<llama_token> spelled;
  for (const llama_token token : tokens) {
    if (!vocab.is_control(token)) {
      spelled.push_back(token);
      continue;
    }
    for (const char byte : vocab.token_to_piece(token)) {
      const llama_token character = vocab.text_to_token(std::string(1, byte));
      const bool is_text = character != LLAMA_TOKEN_NULL && vocab.is_normal(character);
      spelled.push_back(is_text ? character : vocab.byte_to_token(static_cast<uint8_t>(byte)));
    }
  }
  return spelled;
}

}  // namespace plateau
