// Finds damage to a part of a page. PDFium draws the rest, reports nothing, and has no call that gives a page's streams.
// But it asks for each stream's bytes in one read, so its reads of the file say what to check.
import { finished } from "node:stream/promises";
import { constants, createInflate, createInflateRaw, type InflateRaw } from "node:zlib";
import { isCorruptJpeg, JPEG_END, ZEROED_SECTOR } from "../raster.js";
import { bytesOf, type Content } from "./content.js";

/** PDFium reads all but streams in pieces of this size. */
const PIECE_BYTES = 512;
/** A longer dictionary may hide its stream's filter, and that stream is then not checked. */
const DICTIONARY_BYTES = 1024;

const ZLIB_HEADER_BYTES = 2;
/** An empty block, with which Acrobat ends some streams in place of a last one. */
const FLUSH_MARK = Buffer.from("0000ffff", "hex");
/** Holds that mark or a JPEG's last, and any line ends after it. */
const TAIL_BYTES = 8;

interface Stream {
  /** The first of its filters, or "". */
  filter: string;
  start: number;
  end: number;
}

/** What PDFium read for a page. */
export interface Reads {
  streams: Stream[];
  /** The first position outside any stream at which PDFium looked for an object and found only zeros. */
  zerosAt?: number;
}

function streamAt(content: Content, start: number, end: number): Stream | undefined {
  const before = bytesOf(content, start - DICTIONARY_BYTES, start).toString("latin1");
  const dictionary = before.split(/\d\s+obj/).at(-1) as string;
  if (!/>>\s*stream\s*$/.test(dictionary) || dictionary.includes("endstream")) return undefined;
  // A piece can fall on a stream by chance, and be a byte off.
  if (end - start === PIECE_BYTES || end === content.length) return { filter: "", start, end };
  return { filter: /\/Filter\s*\[?\s*\/(\w+)/.exec(dictionary)?.[1] ?? "", start, end };
}

/** Adds one read, which gave `bytes`. */
export function noteRead(reads: Reads, content: Content, position: number, bytes: Uint8Array): void {
  const stream = streamAt(content, position, position + bytes.length);
  if (!stream) {
    if (ZEROED_SECTOR.equals(bytes)) reads.zerosAt ??= position;
    return;
  }
  reads.streams.push(stream);
  // PDFium has first looked for the stream's end: through any padding, or through all of it if its length is wrong.
  const { zerosAt = -1 } = reads;
  if (zerosAt >= stream.start && zerosAt < stream.end + PIECE_BYTES) reads.zerosAt = undefined;
}

/** Whether zlib finds no fault. Its output is dropped as it comes, but for the last part. */
async function inflate(inflater: InflateRaw, bytes: Buffer, signal: AbortSignal) {
  let last: Buffer | undefined;
  inflater.on("data", (part) => (last = part)).end(bytes);
  const failure = await finished(inflater, { signal }).catch((error) => error);
  inflater.destroy();
  signal.throwIfAborted();
  return { isSound: !failure, last };
}

async function isCorruptFlate(bytes: Buffer, isSuspect: boolean, signal: AbortSignal): Promise<boolean> {
  const isOpenEnded = bytes.subarray(-TAIL_BYTES).includes(FLUSH_MARK);
  const options = { finishFlush: isOpenEnded ? constants.Z_SYNC_FLUSH : constants.Z_FINISH };
  if ((await inflate(createInflate(options), bytes, signal)).isSound) return false;
  if (isSuspect) return true;
  // Some writers leave the checksum out or get it wrong, or cut a font's map of characters off after its end mark.
  const { isSound, last } = await inflate(
    createInflateRaw(options),
    bytes.subarray(ZLIB_HEADER_BYTES),
    signal,
  );
  return !isSound && !last?.includes("endcmap");
}

/** `hasShifted` says that the file's objects are not where its table has them, as after a transfer in text mode. */
export async function isDamaged(
  content: Content,
  { streams, zerosAt }: Reads,
  hasShifted: boolean,
  signal: AbortSignal,
): Promise<boolean> {
  if (zerosAt !== undefined) return true;
  for (const { filter, start, end } of streams) {
    if (filter !== "FlateDecode" && filter !== "DCTDecode") continue;
    const bytes = bytesOf(content, start, end);
    const isSuspect = hasShifted || bytes.includes(ZEROED_SECTOR);
    if (filter === "FlateDecode") {
      if (bytes.length > TAIL_BYTES && (await isCorruptFlate(bytes, isSuspect, signal))) return true;
    } else if (isSuspect || !bytes.subarray(-TAIL_BYTES).includes(JPEG_END)) {
      if (await isCorruptJpeg(Buffer.concat([bytes, JPEG_END]))) return true;
    }
  }
  return false;
}
