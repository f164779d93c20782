// An input file as UTF-8, whatever encoding it was saved in.
import { isUtf8 } from "node:buffer";
import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { type FileHandle, open, stat } from "node:fs/promises";
import iconv from "iconv-lite";
import { badRequest } from "../../protocol/errors.js";
import { quote } from "../../protocol/request-check.js";
import { detectEncoding } from "../../system/encoding.js";
import { LINE_FEED, readBlocks, readRange } from "../lines.js";
import { unreadable } from "../table/records.js";
import { describeKind, kindOf } from "./file-kind.js";

const SAMPLE_BYTES = 4096;
const NUL_OR_NOT_ASCII = /[\0\x80-\xff]/;
const NAME_THE_ENCODING = "give plateau batch the input's --encoding, such as windows-1250 or shift_jis.";

const readAt = (file: FileHandle, start: number) => readRange(file.fd, { start, end: start + SAMPLE_BYTES });

/** Of a block's lines that have characters outside ASCII: how many more are UTF-8 than are not. */
function utf8Majority(block: Buffer): number {
  let majority = 0;
  for (const line of block.toString("latin1").split(/[\r\n]/)) {
    if (/[\x80-\xff]/.test(line)) majority += isUtf8(Buffer.from(line, "latin1")) ? 1 : -1;
  }
  return majority;
}

/** Whether most of the lines that can tell are UTF-8. Text in a code page is almost never UTF-8 by chance. */
async function isMostlyUtf8(file: FileHandle): Promise<boolean> {
  let majority = 0;
  for await (const block of readBlocks(file)) majority += utf8Majority(block);
  return majority >= 0;
}

/** Reads the whole file once. `asciiBytes` is how many bytes of plain ASCII it starts with. */
async function scan(file: FileHandle) {
  const hash = createHash("sha256");
  const validator = new TextDecoder("utf-8", { fatal: true });
  let isValidUtf8 = true;
  const validate = (block?: Buffer) => {
    try {
      if (isValidUtf8) validator.decode(block, { stream: block !== undefined });
    } catch {
      isValidUtf8 = false;
    }
  };
  let asciiBytes = 0;
  let isAscii = true;
  for await (const block of readBlocks(file)) {
    hash.update(block);
    validate(block);
    if (!isAscii) continue;
    const index = block.toString("latin1").search(NUL_OR_NOT_ASCII);
    isAscii = index < 0;
    asciiBytes += isAscii ? block.length : index;
  }
  validate();
  return { digest: hash.digest("hex"), isValidUtf8, asciiBytes };
}

/**
 * What the detector is shown: from the first byte that is not ASCII, however late that comes, to the end of its
 * line. One damaged row further down then cannot change how the others are read. UTF-16 and UTF-32, which have
 * NULs, are not cut at a line and start on a multiple of 4 bytes.
 */
function sampleOf(file: FileHandle, asciiBytes: number): Buffer {
  const aligned = readAt(file, asciiBytes - (asciiBytes % 4));
  if (aligned.includes(0)) return aligned;
  const rest = aligned.subarray(asciiBytes % 4);
  return rest.subarray(0, rest.indexOf(LINE_FEED) + 1 || rest.length);
}

function guessNotice(encoding: string, sample: Buffer): string {
  const example = quote(iconv.decode(sample, encoding).trim());
  return (
    `The file is not UTF-8, so it is read as ${encoding}, which gives text such as ${example}. ` +
    `If that is wrong, save it as UTF-8, or ${NAME_THE_ENCODING}`
  );
}

export class TextFile {
  private constructor(
    private readonly file: FileHandle,
    readonly encoding: string,
    readonly hasByteOrderMark: boolean,
    /** The SHA-256 of its bytes. */
    readonly digest: string,
    /** Whether it is read as UTF-8, though some of its bytes are not. */
    private readonly damaged: boolean,
    /** For the user, when the file is taken for something other than Unicode. */
    readonly notice: string | undefined,
  ) {}

  static async open(path: string, named?: string): Promise<TextFile> {
    if (!existsSync(path)) throw unreadable("There is no such file.");
    if (!(await stat(path)).isFile()) throw unreadable("It is not a regular file. Save the rows to one.");
    const file = await open(path, "r");
    try {
      return await TextFile.of(file, named);
    } catch (error) {
      await file.close();
      throw error;
    }
  }

  /** `named` is the user's --encoding. A byte-order mark overrules it. */
  static async of(file: FileHandle, named?: string): Promise<TextFile> {
    if (named && !iconv.encodingExists(named)) throw unreadable(`"${named}" is not an encoding.`);
    const kind = kindOf(file);
    if (kind) throw unreadable(`The file is ${describeKind(kind)}. Save it as plain JSONL or CSV.`);

    const head = readAt(file, 0);
    const { digest, isValidUtf8, asciiBytes } = await scan(file);
    const sample = sampleOf(file, asciiBytes);
    const seemsUtf8 = !head.includes(0) && (isValidUtf8 || (await isMostlyUtf8(file)));
    const detected = seemsUtf8 ? "utf-8" : detectEncoding(sample);
    const hasMark = iconv.decode(head, detected, { stripBOM: false }).startsWith("\ufeff");
    const encoding = hasMark ? detected : named || detected;
    const damaged = /^utf-?8$/i.test(encoding) && !isValidUtf8;
    const notice = named || encoding.startsWith("utf-") ? undefined : guessNotice(encoding, sample);
    return new TextFile(file, encoding, hasMark, digest, damaged, notice);
  }

  /** UTF-8, with no byte-order mark. */
  async *blocks(): AsyncGenerator<Buffer> {
    const decoder = iconv.getDecoder(this.encoding as iconv.Encoding);
    let highSurrogate = "";
    for await (const block of readBlocks(this.file)) {
      const text = highSurrogate + decoder.write(block);
      // Half of a surrogate pair cannot be encoded as UTF-8, so it waits for the next block.
      highSurrogate = /[\ud800-\udbff]/.test(text.slice(-1)) ? text.slice(-1) : "";
      yield Buffer.from(highSurrogate ? text.slice(0, -1) : text);
    }
    yield Buffer.from(highSurrogate + (decoder.end() ?? ""));
  }

  /** The first 64 KiB or so. */
  async head(): Promise<string> {
    return (await this.blocks().next()).value.toString();
  }

  /** The error for a row whose bytes could not be decoded, in a file that is otherwise UTF-8. */
  damageIn(text: string) {
    if (!this.damaged || !text.includes("\ufffd")) return undefined;
    return badRequest(
      "invalid_encoding",
      `The row has bytes that are not UTF-8. If the whole file is in another encoding, ${NAME_THE_ENCODING}`,
    );
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.file.close();
  }
}
