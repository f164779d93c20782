// What transformers does to text and llama.cpp's tokenizer does not. An import notes it in keys of our own.
import type { GgufHeader } from "./reader.js";

/** "NFC"; "unaccented", as BERT's normalizer has it; or absent. */
export const NORMAL_FORM_KEY = "plateau.tokenizer.normal_form";
/** The `prepend_scheme` of a Metaspace tokenizer: "first" or "always". */
export const SPACE_SCHEME_KEY = "plateau.tokenizer.space_scheme";
/** WordPiece takes a word of more characters than this as unknown. */
export const LONGEST_WORD_KEY = "plateau.tokenizer.longest_word";
/** sentence-transformers' `do_lower_case`. */
export const LOWERCASES_KEY = "plateau.tokenizer.lowercases";

/** WordPiece's words. It takes each Chinese character alone. */
const WORD = /[^\s\p{P}\p{Ideographic}$+<=>^`|~]+/gu;
/** A symbol from 2020, which no WordPiece vocabulary has. */
const UNKNOWN_WORD = "\u{1fb00}";

export interface TextRules {
  normalized(text: string): string;
  /** Whether this run of text goes without the space that llama.cpp puts before each one. */
  skipsSpace(text: string, opensPrompt: boolean): boolean;
}

function inForm(text: string, form: unknown): string {
  if (form === "unaccented") return text.normalize("NFD").replace(/\p{Mn}/gu, "");
  return form === "NFC" ? text.normalize("NFC") : text;
}

export function textRulesOf({ metadata }: GgufHeader): TextRules {
  const form = metadata.get(NORMAL_FORM_KEY);
  const scheme = metadata.get(SPACE_SCHEME_KEY);
  const longestWord = Number(metadata.get(LONGEST_WORD_KEY) ?? 0);
  const known = (word: string) =>
    word.length > longestWord && [...word].length > longestWord ? UNKNOWN_WORD : word;
  const lowercases = metadata.get(LOWERCASES_KEY) === true;
  return {
    normalized(text) {
      const formed = inForm(lowercases ? text.toLowerCase() : text, form);
      return longestWord > 0 ? formed.replace(WORD, known) : formed;
    },
    skipsSpace: (text, opensPrompt) =>
      scheme !== undefined && (/^[ ▁]/.test(text) || (scheme === "first" && !opensPrompt)),
  };
}
