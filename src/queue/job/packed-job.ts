// A finished job as a pack holds it. A pack is a file of these, end to end, and Redis knows where each one ends.
//
//   its long result | its request | its stream, in deflated blocks | its head, as JSON | the head's length, in 4 bytes
//
// The head comes last, so a job is written as it is read from Redis, and one read of its end gives most jobs whole.
import { deflateRawSync, inflateRawSync } from "node:zlib";
import { checkVersion } from "../keys.js";
import type { ChunkPage } from "./jobs.js";
import { RECORD_FIELDS, type RecordValues } from "./record.js";

const HEAD_VERSION = 1;
export const HEAD_LENGTH_BYTES = 4;

/** A page of chunks, as their number and one block's size. A long chunk is a page of its own, with a block for each range. */
type Page = [chunks: number, ...blockBytes: number[]];

export interface Head {
  v: number;
  /** The fields of the job's record that have a value. */
  fields: Record<string, string>;
  resultBytes: number;
  requestBytes: number;
  /** The position of the stream's first chunk. */
  firstChunk: number;
  pages: Page[];
}

export interface JobParts {
  values: RecordValues;
  longResult: AsyncIterable<Buffer>;
  request: Buffer | null;
  stream: AsyncIterable<ChunkPage> | ChunkPage[];
}

export async function* packJob({ values, longResult, request, stream }: JobParts): AsyncGenerator<Buffer> {
  const fields = Object.fromEntries(
    RECORD_FIELDS.flatMap((name, at) => (values[at] ? [[name, values[at]]] : [])),
  );
  const requestBytes = request?.length ?? 0;
  const head: Head = { v: HEAD_VERSION, fields, resultBytes: 0, requestBytes, firstChunk: 0, pages: [] };
  for await (const range of longResult) {
    head.resultBytes += range.length;
    yield range;
  }
  if (request) yield request;
  for await (const { position, chunks } of stream) {
    if (head.pages.length === 0) head.firstChunk = position;
    const [first] = chunks;
    if (first === undefined) break;
    const page: Page = [chunks.length];
    // JSON has no line breaks of its own.
    for await (const text of typeof first === "string" ? [chunks.join("\n")] : first) {
      const block = deflateRawSync(text);
      page.push(block.length);
      yield block;
    }
    head.pages.push(page);
  }
  const json = Buffer.from(JSON.stringify(head));
  const length = Buffer.alloc(HEAD_LENGTH_BYTES);
  length.writeUInt32BE(json.length);
  yield Buffer.concat([json, length]);
}

/** With the length itself. `tail` is any end of a packed job. */
export function headBytesOf(tail: Buffer): number {
  return tail.readUInt32BE(tail.length - HEAD_LENGTH_BYTES) + HEAD_LENGTH_BYTES;
}

export function parseHead(json: string): Head {
  const head: Head = JSON.parse(json);
  checkVersion(`The archived job ${head.fields?.id}`, head.v, HEAD_VERSION);
  return head;
}

export const valuesOf = ({ fields }: Head): RecordValues => RECORD_FIELDS.map((name) => fields[name] ?? null);

export const textOfBlock = (block: Buffer) => inflateRawSync(block).toString();

/** The page with the chunk at `position`, or else the first one after it. Its blocks' ranges count from the job's start. */
export function findPage({ resultBytes, requestBytes, firstChunk, pages }: Head, position: number) {
  let first = firstChunk;
  let offset = resultBytes + requestBytes;
  for (const [index, [count, ...sizes]] of pages.entries()) {
    const blocks = sizes.map((size) => {
      offset += size;
      return { start: offset - size, end: offset };
    });
    if (position < first + count) return { first, blocks, hasMore: index < pages.length - 1 };
    first += count;
  }
  return undefined;
}
