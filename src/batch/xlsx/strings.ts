// A workbook's text: how it is escaped, and the table of shared strings, which is kept on disk.
import type { LineFile } from "../line-file.js";
import { readRange } from "../lines.js";
import type { Archive, XmlHandler } from "./archive.js";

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
export function unescapeText(text: string): string {
  return text
    .replace(/_x([\da-fA-F]{4})_/g, (_, hex: string) => String.fromCharCode(Number.parseInt(hex, 16)))
    .replace(/\r+\n?/g, "\n");
}

/** Gathers the text of a cell or a shared string, which may be in several runs. A guide to its pronunciation is left out. */
export class TextGatherer implements XmlHandler {
  #text = "";
  #inText = false;
  #inPhonetic = false;

  open(name: string): void {
    if (name === "rPh") this.#inPhonetic = true;
    this.#inText = (name === "t" || name === "v") && !this.#inPhonetic;
  }

  close(name: string): void {
    if (name === "rPh") this.#inPhonetic = false;
    this.#inText = false;
  }

  text(text: string): void {
    if (this.#inText) this.#text += text;
  }

  take(): string {
    const text = this.#text;
    this.#text = "";
    return unescapeText(text);
  }
}

/** Memory holds 8 bytes for each string. */
export class SharedStrings {
  /** Where each string starts in the file, and then where the last one ends. */
  readonly #starts = [0];

  constructor(private readonly scratch: LineFile) {}

  async load(archive: Archive, path: string): Promise<void> {
    const found: string[] = [];
    const gatherer = new TextGatherer();
    const handler: XmlHandler = {
      open: (name) => gatherer.open(name),
      text: (text) => gatherer.text(text),
      close: (name) => (name === "si" ? found.push(gatherer.take()) : gatherer.close(name)),
    };
    let position = 0;
    for await (const text of archive.stream(path, handler, found)) {
      await this.scratch.append(text);
      position += Buffer.byteLength(text) + "\n".length;
      this.#starts.push(position);
    }
    await this.scratch.flush();
  }

  get(index: number): string {
    const start = this.#starts[index];
    const next = this.#starts[index + 1];
    if (start === undefined || next === undefined) throw new Error(`it has no shared string ${index}`);
    return readRange(this.scratch.file.fd, { start, end: next - "\n".length }).toString();
  }
}
