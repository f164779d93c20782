// A workbook is a zip archive of XML parts. This streams a part through yauzl and saxen, and checks it on the way.
import type { FileHandle } from "node:fs/promises";
import { crc32 } from "node:zlib";
import { Parser } from "saxen";
import yauzl from "yauzl";
import { formatBytes } from "../../protocol/units.js";
import { unreadable } from "../table/records.js";
import type { UnpackLimit } from "../table/unpack-limit.js";

/** For one row, and for each part that is held whole: the list of sheets, and the styles. */
export const MAX_HELD_BYTES = 16 * 2 ** 20;
/** For one tag or text. saxen scans an unfinished one again with each block, so a long one takes quadratic time. */
const MAX_TOKEN_BYTES = 2 ** 20;
const MAX_PARTS = 65_536;
const ENTITIES: Record<string, string> = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'" };

/** Names come without their namespace's prefix. */
export interface XmlHandler {
  open?(name: string, attribute: (name: string) => string | undefined): void;
  close?(name: string): void;
  text?(text: string): void;
}

/** XML spells a boolean in two ways. */
export const isTrue = (text: string | undefined) => text === "1" || text === "true";

/** saxen's own decoder breaks characters past U+FFFF, such as emoji. */
function decodeEntities(text: string): string {
  return text.replace(/&(?:#(x?[\da-f]+)|(\w+));/gi, (entity, code?: string, name = "") =>
    code ? String.fromCodePoint(Number(`0${code}`)) : (ENTITIES[name] ?? entity),
  );
}

const tooLarge = (what: string, path: string, bytes: number) =>
  unreadable(`${what} in the workbook's ${path} unpacks to over ${formatBytes(bytes)}.`);

const localName = (name: string) => name.slice(name.indexOf(":") + 1);

function parserFor(handler: XmlHandler, onTagEnd: () => void): Parser {
  return new Parser()
    .on("openTag", (tag, attributes) =>
      handler.open?.(localName(tag), (name) => {
        const all = attributes();
        const value = all[name] ?? all[Object.keys(all).find((key) => localName(key) === name) ?? name];
        return value && decodeEntities(value);
      }),
    )
    .on("closeTag", (tag) => {
      onTagEnd();
      handler.close?.(localName(tag));
    })
    .on("text", (text) => handler.text?.(decodeEntities(text)))
    .on("cdata", (text) => handler.text?.(text));
}

export class Archive {
  private constructor(
    private readonly zip: yauzl.ZipFile,
    private readonly entries: Map<string, yauzl.Entry>,
    private readonly limit: UnpackLimit,
  ) {}

  /** The file stays the caller's to close. */
  static async open(file: FileHandle, limit: UnpackLimit): Promise<Archive> {
    const zip = await yauzl.fromFdPromise(file.fd);
    if (zip.entryCount > MAX_PARTS) throw unreadable(`The archive has over ${MAX_PARTS} parts.`);
    const entries = new Map<string, yauzl.Entry>();
    for await (const entry of zip.eachEntry()) entries.set(entry.fileName.toLowerCase(), entry);
    return new Archive(zip, entries, limit);
  }

  has(path: string): boolean {
    return this.entries.has(path.toLowerCase());
  }

  /** Gives `handler` a part that is small enough to keep. */
  async parse(path: string, handler: XmlHandler): Promise<void> {
    // With nothing ever found, the stream yields nothing, and counts the whole part against its limit.
    await this.stream(path, handler, []).next();
  }

  /** Gives `handler` a part, block by block, and after each block yields whatever it has put in `found`. */
  async *stream<Item>(path: string, handler: XmlHandler, found: Item[]): AsyncGenerator<Item[]> {
    const entry = this.entries.get(path.toLowerCase());
    if (!entry) throw new Error(`it has no ${path}`);
    // yauzl stops a part that is longer than it says.
    this.limit.check(entry.uncompressedSize);
    let tokenBytes = 0;
    const parser = parserFor(handler, () => {
      tokenBytes = 0;
    });
    const decoder = new TextDecoder("utf-8", { fatal: true });
    let checksum = 0;
    let heldBytes = 0;
    for await (const block of await this.zip.openReadStreamPromise(entry)) {
      checksum = crc32(block, checksum);
      tokenBytes += block.length;
      parser.write(decoder.decode(block, { stream: true }));
      heldBytes = found.length > 0 ? 0 : heldBytes + block.length;
      if (tokenBytes > MAX_TOKEN_BYTES) throw tooLarge("One text", path, MAX_TOKEN_BYTES);
      if (heldBytes > MAX_HELD_BYTES) throw tooLarge("One row or list", path, MAX_HELD_BYTES);
      if (found.length > 0) yield found.splice(0);
    }
    if (checksum !== entry.crc32) throw new Error(`the checksum of ${path} is wrong`);
    parser.end();
  }
}
