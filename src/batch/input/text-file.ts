// An input file as UTF-8, whatever encoding it was saved in.
import { isAscii, isUtf8 } from "node:buffer";
import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { type FileHandle, open, stat } from "node:fs/promises";
import iconv from "iconv-lite";
import { badRequest } from "../../protocol/errors.js";
import { readBlocks } from "../lines.js";

/** How files of other kinds start, as Latin-1. */
const NOT_TEXT = Object.entries({
  "PK\x03\x04": "a zip archive or an Excel workbook",
  "\xd0\xcf\x11\xe0": "an Excel workbook",
  "\x1f\x8b": "compressed with gzip",
  "PAR1\x15": "a Parquet file",
});

/** UTF-32 comes first, because its little-endian mark starts with UTF-16's. */
const MARKS = Object.entries({
  "\xff\xfe\0\0": "utf-32le",
  "\0\0\xfe\xff": "utf-32be",
  "\xff\xfe": "utf-16le",
  "\xfe\xff": "utf-16be",
  "\xef\xbb\xbf": "utf-8",
});

export function unreadable(message: string) {
  return badRequest("unreadable_file", message);
}

/** With no mark, UTF-16 shows by the zero byte beside each ASCII character. */
function unmarkedUtf16(head: Buffer): string | undefined {
  const zeros = (parity: number) => head.filter((byte, at) => byte === 0 && at % 2 === parity).length;
  const [even, odd] = [zeros(0), zeros(1)];
  if (odd > head.length / 16 && odd > 4 * even) return "utf-16le";
  return even > head.length / 16 && even > 4 * odd ? "utf-16be" : undefined;
}

/** Weighs the runs of bytes above ASCII, to tell UTF-8 from Windows-1252 and from other code pages. */
class HighBytes {
  utf8Runs = 0;
  otherRuns = 0;
  /** Western text seldom has three accents in a row. Cyrillic, Greek and East Asian text is made of such runs. */
  longOtherRuns = 0;
  #unfinished = "";

  add(block: Buffer): void {
    if (!this.#unfinished && isAscii(block)) return;
    const text = this.#unfinished + block.toString("latin1");
    this.#unfinished = "";
    for (const { 0: run, index } of text.matchAll(/[\x80-\xff]+/g)) {
      const mayGoOn = index + run.length === text.length && block.length > 0 && run.length < 2 ** 20;
      if (mayGoOn) this.#unfinished = run;
      else if (isUtf8(Buffer.from(run, "latin1"))) this.utf8Runs++;
      else {
        this.otherRuns++;
        if (run.length > 3) this.longOtherRuns++;
      }
    }
  }

  encoding(): string {
    // A few pairs of Western characters happen to be valid UTF-8.
    if (this.utf8Runs * 10 >= this.otherRuns) return "utf-8";
    if (this.longOtherRuns * 4 < this.otherRuns) return "windows-1252";
    throw unreadable(
      "The file is not UTF-8, and does not look like Windows-1252. Save it as UTF-8, " +
        "or give plateau batch its --encoding, such as windows-1251 or shift_jis.",
    );
  }
}

export class TextFile {
  private constructor(
    private readonly file: FileHandle,
    readonly encoding: string,
    /** Whether the file starts with a byte-order mark. */
    readonly marked: boolean,
    /** The SHA-256 of its bytes. */
    readonly digest: string,
    private readonly damaged: boolean,
  ) {}

  /** Reads the whole file once, since its last byte can settle the encoding. */
  static async open(path: string, encoding?: string): Promise<TextFile> {
    if (encoding && !iconv.encodingExists(encoding)) throw unreadable(`"${encoding}" is not an encoding.`);
    if (!existsSync(path)) throw unreadable("There is no such file.");
    if (!(await stat(path)).isFile()) throw unreadable("It is not a regular file. Save the rows to one.");
    const file = await open(path, "r");
    try {
      const { buffer, bytesRead } = await file.read(Buffer.alloc(4096), 0, 4096, 0);
      const head = buffer.subarray(0, bytesRead);
      const starts = ([bytes]: [string, string]) => head.toString("latin1").startsWith(bytes);
      const kind = NOT_TEXT.find(starts)?.[1];
      if (kind) throw unreadable(`The file is ${kind}. Save it as plain JSONL or CSV.`);

      const digest = createHash("sha256");
      const high = new HighBytes();
      for await (const block of readBlocks(file)) {
        digest.update(block);
        high.add(block);
      }
      high.add(Buffer.alloc(0));
      const marked = MARKS.find(starts)?.[1];
      const chosen = marked ?? encoding ?? unmarkedUtf16(head) ?? high.encoding();
      const damaged = /^utf-?8$/i.test(chosen) && high.otherRuns > 0;
      return new TextFile(file, chosen, marked !== undefined, digest.digest("hex"), damaged);
    } catch (error) {
      await file.close();
      throw error;
    }
  }

  /** UTF-8, with no byte-order mark. */
  async *blocks(): AsyncGenerator<Buffer> {
    const decoder = iconv.getDecoder(this.encoding as iconv.Encoding);
    let held = "";
    for await (const block of readBlocks(this.file)) {
      const text = held + decoder.write(block);
      // Half of a surrogate pair has no UTF-8.
      held = /[\ud800-\udbff]/.test(text.slice(-1)) ? text.slice(-1) : "";
      yield Buffer.from(held ? text.slice(0, -1) : text);
    }
    yield Buffer.from(held + (decoder.end() ?? ""));
  }

  /** The first 64 KiB or so. */
  async head(): Promise<string> {
    return (await this.blocks().next()).value.toString();
  }

  /** The fault of a row whose bytes could not be decoded, in a file that is otherwise UTF-8. */
  damageIn(text: string) {
    if (!this.damaged || !text.includes("\ufffd")) return undefined;
    return badRequest(
      "invalid_encoding",
      "The row has bytes that are not UTF-8, unlike the rest of the file.",
    );
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.file.close();
  }
}
