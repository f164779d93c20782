// An input file as UTF-8. It is decoded strictly, by its byte-order mark, by --encoding, or else as UTF-8.
import { createHash } from "node:crypto";
import type { FileHandle } from "node:fs/promises";
import iconv from "iconv-lite";
import { encodingOfMark } from "../../system/encoding.js";
import { readBlocks } from "../lines.js";
import { isSystemError, unreadable } from "../table/records.js";
import { describeKind, kindOf } from "./file-kind.js";
import { headOf, pictureFormatOf } from "./picture-kind.js";

/** Takes a file's blocks in order, and then nothing for its end. It throws at bytes that are no character. */
type Decoder = (block?: Buffer) => string;

/** Code pages are iconv-lite's, since Node lacks many, and garbles part of the Korean one. */
function strictDecoder(encoding: string): Decoder {
  const [, unicode] = /^utf-?(8|16|16[lb]e)$/i.exec(encoding) ?? [];
  if (unicode) {
    const decoder = new TextDecoder(`utf-${unicode}`, { fatal: true });
    return (block) => decoder.decode(block, { stream: block !== undefined });
  }
  const decoder = iconv.getDecoder(encoding as iconv.Encoding);
  return (block) => {
    const text = (block ? decoder.write(block) : decoder.end()) ?? "";
    if (text.includes("\ufffd")) throw new TypeError(`The data is not ${encoding}.`);
    return text;
  };
}

/** A decoder does not say where it failed. This decodes the file again, a byte at a time after `soundBytes`. */
async function lineOfFault(file: FileHandle, encoding: string, soundBytes: number): Promise<number> {
  const decode = strictDecoder(encoding);
  let line = 1;
  let last = "";
  function countLines(block: Buffer): void {
    const text = decode(block);
    // A CRLF may be split between two blocks.
    line += (text.match(/\r\n?|\n/g)?.length ?? 0) - Number(last === "\r" && text.startsWith("\n"));
    last = text.at(-1) ?? last;
  }
  try {
    for await (const block of readBlocks(file, { start: 0, end: soundBytes })) countLines(block);
    for await (const block of readBlocks(file, { start: soundBytes, end: Infinity }))
      for (let at = 0; at < block.length; at++) countLines(block.subarray(at, at + 1));
  } catch (error) {
    if (isSystemError(error)) throw error;
  }
  return line;
}

function undecodable(line: number, encoding: string, hasMark: boolean) {
  const fix = hasMark
    ? "The file's byte-order mark says that it is, so correct that line or save the file again."
    : 'Save the file as UTF-8 (in Excel, as "CSV UTF-8"), or give plateau batch its encoding. ' +
      `For Excel's plain "CSV" from Western Europe or the Americas, that is --encoding windows-1252.`;
  return unreadable(
    `Line ${line} is not ${encoding.replace(/^utf.*/, (name) => name.toUpperCase())} text. ${fix}`,
  );
}

/** Decodes the whole file once, so that a fault shows before any row is read. Returns the SHA-256 of its bytes. */
async function check(file: FileHandle, encoding: string, hasMark: boolean): Promise<string> {
  const hash = createHash("sha256");
  const decode = strictDecoder(encoding);
  let soundBytes = 0;
  try {
    for await (const block of readBlocks(file)) {
      hash.update(block);
      decode(block);
      soundBytes += block.length;
    }
    decode();
  } catch (error) {
    if (isSystemError(error)) throw error;
    throw undecodable(await lineOfFault(file, encoding, soundBytes), encoding, hasMark);
  }
  return hash.digest("hex");
}

export class TextFile {
  private constructor(
    private readonly file: FileHandle,
    /** As the user spelt it, which is how progress files have it. */
    readonly encoding: string,
    readonly hasByteOrderMark: boolean,
    /** The SHA-256 of its bytes. */
    readonly digest: string,
  ) {}

  /** `named` is the user's --encoding. A byte-order mark overrules it. */
  static async of(file: FileHandle, named?: string): Promise<TextFile> {
    if (named && !iconv.encodingExists(named)) throw unreadable(`"${named}" is not an encoding.`);
    const kind = kindOf(file);
    if (kind) throw unreadable(`The file is ${describeKind(kind)}. Save it as plain JSONL or CSV.`);

    const head = headOf(file);
    if (pictureFormatOf(head))
      throw unreadable("The file is a PDF or a picture. Give it to plateau batch with --documents.");
    const marked = encodingOfMark(head);
    const encoding = marked ?? (named || "utf-8");
    // UTF-8 allows NULs, so such a file would decode, to text with no header and no JSON in it.
    if (!marked && !named && head.subarray(0, 4).includes(0))
      throw unreadable(
        "Line 1 has NUL bytes, as UTF-16 does. Save the file as UTF-8, or give plateau batch --encoding utf-16le.",
      );
    const hasMark = marked !== undefined;
    return new TextFile(file, encoding, hasMark, await check(file, encoding, hasMark));
  }

  /** UTF-8, with no byte-order mark. */
  async *blocks(): AsyncGenerator<Buffer> {
    const decode = strictDecoder(this.encoding);
    for await (const block of readBlocks(this.file)) yield Buffer.from(decode(block));
    yield Buffer.from(decode());
  }

  /** Whole blocks from the start, with at least this many characters if the file has them. One block is about 64 KiB. */
  async head(characters = 1): Promise<string> {
    let text = "";
    for await (const block of this.blocks()) {
      text += block;
      if (text.length >= characters) break;
    }
    return text;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.file.close();
  }
}
