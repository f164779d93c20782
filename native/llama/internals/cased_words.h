// The tokenizers of gpt-oss (o200k) and of Mistral and Nemotron (Tekken) start a word at a capital that
// follows a small letter. llama.cpp's patterns know the case of ASCII letters only, so they cut "AÇÃO" before
// its O and leave "приветМир" whole, and the model then reads tokens that it was not trained on.
#pragma once

struct llama_vocab;

namespace plateau {

// From now on llama.cpp splits such words by the case of every letter. Other patterns are not changed.
// False if the hook could not be set, as on macOS.
[[nodiscard]] bool split_words_by_unicode_case();
bool splits_words_by_case(const llama_vocab& vocab);

}  // namespace plateau
