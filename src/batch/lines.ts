// Reads files as lines, in bounded memory. A line ends at one byte, never at a Unicode separator.
import { createHash } from "node:crypto";
import { readSync } from "node:fs";
import type { FileHandle } from "node:fs/promises";
import { setImmediate } from "node:timers/promises";
import { stringifyJson } from "../protocol/json.js";
import { RANGE_BYTES } from "../protocol/process-plan.js";

export const LINE_FEED = 0x0a;
const BLOCK_BYTES = 64 * 2 ** 10;

export interface Line {
  /** Empty when the line is longer than the limit. */
  text: string;
  /** Without the byte that ends it. */
  bytes: number;
  /** False for a last line that nothing ends. */
  ended: boolean;
}

/** Python's `splitlines`, and some editors, end a line at these three characters too. JSON allows them raw. */
export function escapeSeparators(json: string): string {
  return json.replace(
    /[\u0085\u2028\u2029]/g,
    (raw) => `\\u${raw.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

/** A value as a line of JSONL that users will read. */
export const jsonLine = (value: unknown) => escapeSeparators(stringifyJson(value));

export interface ByteRange {
  start: number;
  end: number;
}

/** Every block is a view of one buffer, and is valid until the next is asked for. */
export async function* readBlocks(
  file: FileHandle,
  { start, end }: ByteRange = { start: 0, end: Number.POSITIVE_INFINITY },
  blockBytes = BLOCK_BYTES,
): AsyncGenerator<Buffer> {
  const buffer = Buffer.allocUnsafe(Math.min(blockBytes, end - start));
  for (let position = start; position < end; ) {
    const { bytesRead } = await file.read(buffer, 0, Math.min(buffer.length, end - position), position);
    if (bytesRead === 0) return;
    position += bytesRead;
    yield buffer.subarray(0, bytesRead);
  }
}

/** Their SHA-256, in hex. */
export async function digestOf(
  blocks: AsyncIterable<Buffer> | Buffer[],
  signal?: AbortSignal,
): Promise<string> {
  const hash = createHash("sha256");
  for await (const block of blocks) {
    signal?.throwIfAborted();
    hash.update(block);
  }
  return hash.digest("hex");
}

export async function* splitLines(
  blocks: AsyncIterable<Buffer>,
  maxBytes = Number.POSITIVE_INFINITY,
  newline = LINE_FEED,
): AsyncGenerator<Line> {
  let earlier: Buffer[] = [];
  let bytes = 0;
  const take = (last: Buffer, ended: boolean): Line => {
    bytes += last.length;
    const whole = earlier.length > 0 ? Buffer.concat([...earlier, last]) : last;
    const line = { text: bytes > maxBytes ? "" : whole.toString(), bytes, ended };
    earlier = [];
    bytes = 0;
    return line;
  };
  for await (const block of blocks) {
    let start = 0;
    for (let end = block.indexOf(newline); end >= 0; end = block.indexOf(newline, start)) {
      yield take(block.subarray(start, end), true);
      start = end + 1;
    }
    bytes += block.length - start;
    if (start < block.length && bytes <= maxBytes) earlier.push(Buffer.from(block.subarray(start)));
  }
  if (bytes > 0) yield take(Buffer.alloc(0), false);
}

/** Where each line is, without the byte that ends it. Only a short one comes with its text. */
export async function* placedLines(
  file: FileHandle,
): AsyncGenerator<ByteRange & { text?: string; ended: boolean }> {
  let start = 0;
  for await (const { text, bytes, ended } of splitLines(readBlocks(file), BLOCK_BYTES)) {
    yield { text: bytes > BLOCK_BYTES ? undefined : text, start, end: start + bytes, ended };
    start += bytes + 1;
  }
}

/** Reads are synchronous, as the thread pool costs more than a read. */
export function readRange(descriptor: number, { start, end }: ByteRange): Buffer {
  const buffer = Buffer.allocUnsafe(end - start);
  return buffer.subarray(0, readSync(descriptor, buffer, 0, buffer.length, start));
}

export type FileRange = ByteRange & { descriptor: number };

/** The ranges as lines, in blocks of a bounded size. The event loop runs between blocks. */
export async function* copyLines(
  ranges: AsyncIterable<FileRange> | Iterable<FileRange>,
): AsyncGenerator<Buffer> {
  let block = Buffer.allocUnsafe(RANGE_BYTES + 1);
  let filled = 0;
  for await (const { descriptor, start, end } of ranges) {
    for (let position = start; position < end; ) {
      const wanted = Math.min(RANGE_BYTES - filled, end - position);
      const read = readSync(descriptor, block, filled, wanted, position);
      if (read === 0) throw new Error("A file of results has been cut short.");
      position += read;
      filled += read;
      if (position === end) block[filled++] = LINE_FEED;
      if (filled < RANGE_BYTES) continue;
      yield block.subarray(0, filled);
      await setImmediate();
      block = Buffer.allocUnsafe(RANGE_BYTES + 1);
      filled = 0;
    }
  }
  if (filled > 0) yield block.subarray(0, filled);
}
