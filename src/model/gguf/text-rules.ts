// What transformers does to text and llama.cpp's tokenizer does not. An import notes it in keys of our own.
import { readGguf } from "./reader.js";

/** "NFC", or absent. */
export const NORMAL_FORM_KEY = "plateau.tokenizer.normal_form";
/** The `prepend_scheme` of a Metaspace tokenizer: "first" or "always". */
export const SPACE_SCHEME_KEY = "plateau.tokenizer.space_scheme";

export interface TextRules {
  normalized(text: string): string;
  /** Whether this run of text goes without the space that llama.cpp puts before each one. */
  skipsSpace(text: string, opensPrompt: boolean): boolean;
}

export function readTextRules(modelPath: string): TextRules {
  const { metadata } = readGguf(modelPath);
  const composes = metadata.get(NORMAL_FORM_KEY) === "NFC";
  const scheme = metadata.get(SPACE_SCHEME_KEY);
  return {
    normalized: (text) => (composes ? text.normalize("NFC") : text),
    skipsSpace: (text, opensPrompt) =>
      scheme !== undefined && (/^[ ▁]/.test(text) || (scheme === "first" && !opensPrompt)),
  };
}
