// A workbook's text: how it is escaped, and how it is spread over elements.
import type { XmlHandler } from "./archive.js";

/** Characters that XML cannot hold, and an underscore that would be taken for the start of their escape. */
// biome-ignore lint/suspicious/noControlCharactersInRegex: they are what it looks for
const NEEDS_ESCAPE = /[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff\p{Surrogate}]|_(?=x[\da-fA-F]{4})/gu;

export function escapeXml(text: string): string {
  return text.replace(/[&<>"\r]/g, (character) => `&#${character.charCodeAt(0)};`);
}

export function escapeText(text: string): string {
  const hex = (character: string) => character.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0");
  return escapeXml(text.replace(NEEDS_ESCAPE, (character) => `_x${hex(character)}_`));
}

/** Line ends become line feeds, as they do in a CSV's cells. */
function unescapeText(text: string): string {
  return text
    .replace(/_x([\da-fA-F]{4})_/g, (_, hex: string) => String.fromCharCode(Number.parseInt(hex, 16)))
    .replace(/\r+\n?/g, "\n");
}

/** `inline` may be in several runs. It is all that a shared string has. */
export type Texts = { inline: string; value: string; formula: string };

const TEXT_OF_ELEMENT = new Map<string, keyof Texts>([
  ["t", "inline"],
  ["v", "value"],
  ["f", "formula"],
]);

/** Gathers the texts of a cell or a shared string. A guide to their pronunciation is left out. */
export class TextGatherer implements XmlHandler {
  #texts: Texts = { inline: "", value: "", formula: "" };
  #current: keyof Texts | undefined;
  #inPhonetic = false;

  open(name: string): void {
    if (name === "rPh") this.#inPhonetic = true;
    this.#current = this.#inPhonetic ? undefined : TEXT_OF_ELEMENT.get(name);
  }

  close(name: string): void {
    if (name === "rPh") this.#inPhonetic = false;
    this.#current = undefined;
  }

  text(text: string): void {
    if (this.#current) this.#texts[this.#current] += text;
  }

  take(): Texts {
    const { inline, value, formula } = this.#texts;
    this.#texts = { inline: "", value: "", formula: "" };
    return { inline: inline && unescapeText(inline), value: value && unescapeText(value), formula };
  }
}
