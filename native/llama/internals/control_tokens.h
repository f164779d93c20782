// Closes the two ways in which llama.cpp's tokenizer turns plain text into a control token.
#pragma once

#include <llama.h>

#include <vector>

namespace plateau {

// llama.cpp finds user-defined tokens in any text, and some turn marks have that type: it retypes those of
// gpt-oss as it loads them, and its converter wrote those of Gemma 4 and Command R so. This makes them
// control tokens. It does the reverse for Gemma's </s>, which closes an HTML tag, and which llama.cpp takes
// for the end of the text. Call it before the vocabulary is used.
void restore_control_tokens(const llama_vocab& vocab);

// SentencePiece joins any two pieces that spell a token, even a control token such as ChatGLM's "sop".
// This puts each such token's characters in its place.
std::vector<llama_token> spell_out_control_tokens(const llama_vocab& vocab, std::vector<llama_token> tokens);

}  // namespace plateau
