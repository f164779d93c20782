// A file of lines that is written in blocks and can be read back. Data that grows with a batch is kept in one.
import { randomUUID } from "node:crypto";
import { type FileHandle, open, rename, rm, unlink } from "node:fs/promises";
import { dirname, join } from "node:path";
import { type ByteRange, readBlocks, splitLines } from "./lines.js";

const BLOCK_CHARACTERS = 64 * 2 ** 10;

export class LineFile {
  #unwritten = "";
  #bytes = 0;

  constructor(readonly file: FileHandle) {}

  /** The file is unlinked at once, so nothing is left of it however the process ends. */
  static async temporary(folder: string): Promise<LineFile> {
    const path = join(folder, `.plateau-${randomUUID()}`);
    const file = await open(path, "wx+", 0o600);
    await unlink(path);
    return new LineFile(file);
  }

  static async open(path: string): Promise<LineFile> {
    return new LineFile(await open(path, "r"));
  }

  /** A string is one line. A Buffer is a block of them, with their line feeds. */
  async append(line: string | Buffer): Promise<void> {
    if (typeof line !== "string") {
      await this.flush();
      await this.file.writeFile(line);
      this.#bytes += line.length;
      return;
    }
    this.#unwritten += `${line}\n`;
    if (this.#unwritten.length >= BLOCK_CHARACTERS) await this.flush();
  }

  /** Returns the size of all that was appended. */
  async flush(): Promise<number> {
    const text = this.#unwritten;
    this.#unwritten = "";
    if (text) await this.file.writeFile(text);
    this.#bytes += Buffer.byteLength(text);
    return this.#bytes;
  }

  async *lines(range?: ByteRange, blockBytes?: number): AsyncGenerator<string> {
    await this.flush();
    for await (const { text } of splitLines(readBlocks(this.file, range, blockBytes))) yield text;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.file.close();
  }
}

/** Makes a new or renamed entry survive a power cut. */
export async function syncFolder(folder: string): Promise<void> {
  const handle = await open(folder, "r");
  await handle.sync().finally(() => handle.close());
}

export const draftOf = (path: string) => `${path}.plateau-draft`;

/** Replaces the file at `path` atomically, by writing a draft and renaming it. Returns its size. */
export async function replaceFile(
  path: string,
  lines: Iterable<string> | AsyncIterable<string | Buffer>,
): Promise<number> {
  const draft = draftOf(path);
  const file = await open(draft, "w");
  try {
    const writer = new LineFile(file);
    for await (const line of lines) await writer.append(line);
    const bytes = await writer.flush();
    await file.datasync();
    await rename(draft, path);
    await syncFolder(dirname(path));
    return bytes;
  } finally {
    await file.close();
    await rm(draft, { force: true });
  }
}
