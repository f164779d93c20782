// Reads a file that is one JSON array, an item at a time, with @streamparser/json's tokenizer.
import { messageOf, PlateauError } from "../../protocol/errors.js";
import { formatBytes } from "../../protocol/units.js";
import { END_OF_FILE_MARK } from "../table/header.js";
import { isSystemError, unreadable } from "../table/records.js";
import { type JsonLine, type LineCheck, parseRecord, rowTooLarge } from "./json-lines.js";
import type { TextFile } from "./text-file.js";

/** The tokenizer holds a whole string, so an item this much longer than a row may be stops the reading. */
const MAX_EXCESS_BYTES = 16 * 2 ** 20;

/** Cuts the array into the JSON of its items. Each is parsed by itself, so that a bad one fails alone. */
class Splitter {
  readonly items: string[] = [];
  /** Counts the array's own bracket. */
  depth = 0;
  #tokens: string[] = [];

  add(token: string): void {
    if (token === "]" || token === "}") this.depth--;
    const isOutside = this.depth < 1 || (this.depth === 1 && token === ",");
    if (!isOutside) this.#tokens.push(token);
    else if (this.depth < 1 && token !== "[" && token !== "]")
      throw new Error(`${token} is outside the array`);
    else if (this.#tokens.length > 0) this.items.push(this.#tokens.splice(0).join(" "));
    if (token === "[" || token === "{") this.depth++;
  }
}

/** Text that was copied from a chat often has a code fence around it. */
async function* withoutCodeFence(file: TextFile): AsyncGenerator<Buffer> {
  let held: string | undefined;
  for await (const block of file.blocks()) {
    if (block.length === 0) continue;
    if (held !== undefined) yield Buffer.from(held);
    held = held === undefined ? String(block).replace(/^\s*```\w*/, "") : String(block);
  }
  yield Buffer.from((held ?? "").trimEnd().replace(/```$/, "").replace(END_OF_FILE_MARK, ""));
}

/** `line` is the item's place in the array. */
export async function* readJsonArray(
  file: TextFile,
  maxBytes: number,
  check?: LineCheck,
): AsyncGenerator<JsonLine> {
  const { Tokenizer, TokenType } = await import("@streamparser/json");
  const tokenizer = new Tokenizer();
  const splitter = new Splitter();
  // A number stays as it was written.
  Object.assign(tokenizer, { parseNumber: (text: string) => text });
  // The tokenizer's own decoder would take U+FEFF inside a string for a byte-order mark, and drop it.
  Reflect.get(tokenizer, "bufferedString").decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  tokenizer.onToken = ({ token, value }) =>
    splitter.add(token === TokenType.STRING ? JSON.stringify(value) : String(value));

  let line = 0;
  let heldBytes = 0;
  try {
    for await (const block of withoutCodeFence(file)) {
      tokenizer.write(block);
      heldBytes = splitter.items.length > 0 ? 0 : heldBytes + block.length;
      if (heldBytes > maxBytes + MAX_EXCESS_BYTES)
        throw unreadable(`Row ${line + 1} is far over ${formatBytes(maxBytes)} (--max-request-bytes).`);
      for (const text of splitter.items.splice(0)) {
        line++;
        const bytes = Buffer.byteLength(text);
        const fault = bytes > maxBytes ? rowTooLarge(bytes, maxBytes) : check?.(text);
        yield fault ? { line, fault } : parseRecord(text, line, "Row");
      }
    }
    if (splitter.depth !== 0) throw new Error("the file ends before the array does");
    tokenizer.end();
  } catch (error) {
    if (error instanceof PlateauError || isSystemError(error)) throw error;
    const row = line + splitter.items.length + 1;
    const cause = messageOf(error).replace(/ at .*/s, "");
    // Python writes these for a missing number.
    const fix = /"[NI]"/.test(cause) ? " JSON has no NaN or Infinity. Write null." : "";
    throw unreadable(`The JSON array is broken at its row ${row}: ${cause}.${fix}`);
  }
}
