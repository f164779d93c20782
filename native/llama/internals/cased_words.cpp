#include "llama/internals/cased_words.h"

#include <llama-vocab.h>
#include <unicode.h>

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "llama/internals/import_table.h"

namespace plateau {
namespace {

constexpr const char* kSplitSymbol =
    "_Z19unicode_regex_splitRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEERKSt6vectorIS4_SaIS4_EEb";
// How llama.cpp writes "a capital, or a letter that has no case".
constexpr const char* kCapitalClass = R"((?=[\p{L}\p{M}])([^a-z]))";
constexpr uint32_t kLastAscii = 0x7f;

// An ASCII letter of the same case, and one that no contraction such as 's has.
uint32_t stand_in(uint32_t code_point) {
  const unicode_cpt_flags flags = unicode_cpt_flags_from_cpt(code_point);
  if (code_point <= kLastAscii || flags.is_letter == 0) return code_point;
  if (flags.is_uppercase != 0) return 'X';
  return flags.is_lowercase != 0 ? 'x' : code_point;
}

// Splits a text of stand-ins, and cuts the real one at the same places.
std::vector<std::string> split(const std::string& text, const std::vector<std::string>& patterns,
                               bool encodes_bytes) {
  if (patterns.size() != 1 || patterns[0].find(kCapitalClass) == std::string::npos) {
    return unicode_regex_split(text, patterns, encodes_bytes);
  }
  const std::vector<uint32_t> code_points = unicode_cpts_from_utf8(text);
  std::string stand_ins;
  for (const uint32_t code_point : code_points) stand_ins += unicode_cpt_to_utf8(stand_in(code_point));

  std::vector<std::string> words = unicode_regex_split(stand_ins, patterns, /*byte_encode=*/false);
  auto next = code_points.begin();
  for (std::string& word : words) {
    std::string real;
    for (size_t at = 0; at < word.size(); at += unicode_len_utf8(word[at]))
      real += unicode_cpt_to_utf8(*next++);
    // With no pattern, llama.cpp only encodes the bytes.
    word = std::move(unicode_regex_split(real, {}, encodes_bytes).front());
  }
  return words;
}

}  // namespace

bool split_words_by_unicode_case() {
  static const void* const original = redirect_import(reinterpret_cast<void*>(unicode_regex_split),
                                                      kSplitSymbol, reinterpret_cast<void*>(split));
  return original != nullptr;
}

bool splits_words_by_case(const llama_vocab& vocab) {
  switch (vocab.get_pre_type()) {
    case LLAMA_VOCAB_PRE_TYPE_GPT4O:
    case LLAMA_VOCAB_PRE_TYPE_GRANITE_EMB_MULTI:
    case LLAMA_VOCAB_PRE_TYPE_MINIMAX_M2:
    case LLAMA_VOCAB_PRE_TYPE_NEMOTRON_3_5_EMBD:
    case LLAMA_VOCAB_PRE_TYPE_TEKKEN:
    case LLAMA_VOCAB_PRE_TYPE_TEKKEN_NUM3:
      return true;
    default:
      return false;
  }
}

}  // namespace plateau
