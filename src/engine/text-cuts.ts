// Cuts text into stretches that llama.cpp's tokenizer can take one at a time. Its memory grows with its
// input, and some of its patterns recurse once for each character of a word until the stack overflows.

/** UTF-16 units in a stretch. */
export const STRETCH_LENGTH = 4096;

// Every pre-tokenizer starts a new word at a space between two letters, so a cut there changes no token.
// They all end one, too, between a letter and a comma or full stop; that serves text without spaces.
const WORD_START = /^[\s\S]*\P{White_Space}(?= \p{L})/u;
const WORD_END = /^[\s\S]*\p{L}(?=[,.，。、\n])/u;

function firstCut(text: string, from: number, atSpacesOnly: boolean): number {
  const window = text.slice(from, from + STRETCH_LENGTH);
  const exact = WORD_START.exec(window) ?? (atSpacesOnly ? null : WORD_END.exec(window));
  if (exact) return from + exact[0].length;
  // No natural text gets here. The tokens still spell the text, though one may differ at the cut.
  return from + STRETCH_LENGTH - (/[\ud800-\udbff]$/.test(window) ? 1 : 0);
}

export function* stretches(text: string, atSpacesOnly: boolean): Generator<string> {
  let from = 0;
  while (text.length - from > STRETCH_LENGTH) {
    const cut = firstCut(text, from, atSpacesOnly);
    yield text.slice(from, cut);
    from = cut;
  }
  if (from < text.length) yield text.slice(from);
}
