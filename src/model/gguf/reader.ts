// Reads a GGUF file's header, and tells a whole file from a truncated or foreign one.
// @huggingface/gguf is not used for this: it reads zeros past a file's end, and always decodes the vocabulary.
import { closeSync, fstatSync, openSync, readSync } from "node:fs";
import {
  aligned,
  DEFAULT_ALIGNMENT_BYTES,
  MAGIC,
  TENSOR_TYPES,
  type TensorType,
  tensorBytes,
  VALUE_TYPES,
} from "./format.js";

const WINDOW_BYTES = 2 ** 15;
const MAX_STRING_BYTES = 2 ** 26;
const MAX_DIMENSIONS = 4;
const MAX_ENTRIES = 2 ** 20;

type Scalar = string | number | boolean;

export interface GgufHeader {
  metadata: Map<string, Scalar | Scalar[]>;
  /** Each tensor's shape, outermost first. */
  shapes: Map<string, number[]>;
}

const TYPE_NAMES = new Map(Object.entries(TENSOR_TYPES).map(([name, [id]]) => [+id, name as TensorType]));

/** Reads forwards through a file, a window at a time. */
class Cursor {
  position = 0;
  readonly sizeBytes: number;
  #window = Buffer.alloc(WINDOW_BYTES);
  #windowStart = -WINDOW_BYTES;

  constructor(
    private readonly path: string,
    private readonly descriptor: number,
  ) {
    this.sizeBytes = fstatSync(descriptor).size;
  }

  refuse(reason: string): never {
    throw new Error(`${this.path} ${reason}`);
  }

  need(bytes: number): void {
    if (bytes <= this.sizeBytes) return;
    this.refuse(
      `is truncated: it has ${this.sizeBytes} bytes and needs at least ${bytes}. Download it again.`,
    );
  }

  atMost(value: number, most: number, what: string): number {
    return value <= most
      ? value
      : this.refuse(`is damaged: it declares ${value} ${what}. Download it again.`);
  }

  /** Moves past the next bytes, and gives their offset in the window. */
  advance(bytes: number): number {
    const start = this.position;
    this.position += bytes;
    this.need(this.position);
    if (this.position > this.#windowStart + this.#window.length) {
      if (bytes > this.#window.length) this.#window = Buffer.alloc(bytes);
      this.#windowStart = start;
      readSync(this.descriptor, this.#window, 0, this.#window.length, start);
    }
    return start - this.#windowStart;
  }

  /** Valid until the next read. */
  take(bytes: number): Buffer {
    const at = this.advance(bytes);
    return this.#window.subarray(at, at + bytes);
  }

  u32 = () => this.#window.readUInt32LE(this.advance(4));
  u64 = () => this.u32() + this.u32() * 2 ** 32;
  stringBytes = () => this.atMost(this.u64(), MAX_STRING_BYTES, "bytes in a string");
  string = () => this.take(this.stringBytes()).toString();
}

const SCALARS: Record<number, (cursor: Cursor) => Scalar> = {
  [VALUE_TYPES.u8]: (cursor) => cursor.take(1).readUInt8(),
  [VALUE_TYPES.i8]: (cursor) => cursor.take(1).readInt8(),
  [VALUE_TYPES.u16]: (cursor) => cursor.take(2).readUInt16LE(),
  [VALUE_TYPES.i16]: (cursor) => cursor.take(2).readInt16LE(),
  [VALUE_TYPES.u32]: (cursor) => cursor.u32(),
  [VALUE_TYPES.i32]: (cursor) => cursor.take(4).readInt32LE(),
  [VALUE_TYPES.f32]: (cursor) => cursor.take(4).readFloatLE(),
  [VALUE_TYPES.bool]: (cursor) => cursor.take(1).readUInt8() !== 0,
  [VALUE_TYPES.string]: (cursor) => cursor.string(),
  [VALUE_TYPES.u64]: (cursor) => cursor.u64(),
  [VALUE_TYPES.i64]: (cursor) => Number(cursor.take(8).readBigInt64LE()),
  [VALUE_TYPES.f64]: (cursor) => cursor.take(8).readDoubleLE(),
};

/** Allocates nothing for each item. A vocabulary has over 100,000, which would grow the caller's heap. */
function skipItems(cursor: Cursor, count: number, read: (cursor: Cursor) => Scalar): void {
  if (read === SCALARS[VALUE_TYPES.string]) {
    for (let item = 0; item < count; item++) cursor.advance(cursor.stringBytes());
  } else if (count > 0) {
    const start = cursor.position;
    read(cursor);
    cursor.position = start + count * (cursor.position - start);
    cursor.need(cursor.position);
  }
}

function readMetadata(cursor: Cursor, count: number, keepArrays: boolean): GgufHeader["metadata"] {
  const metadata: GgufHeader["metadata"] = new Map();
  for (let entry = 0; entry < count; entry++) {
    const key = cursor.string();
    const type = cursor.u32();
    const read =
      SCALARS[type === VALUE_TYPES.array ? cursor.u32() : type] ??
      cursor.refuse("is damaged: a metadata value has an unknown type. Download it again.");
    if (type !== VALUE_TYPES.array) {
      metadata.set(key, read(cursor));
      continue;
    }
    const length = cursor.atMost(cursor.u64(), MAX_STRING_BYTES, "items in an array");
    if (keepArrays)
      metadata.set(
        key,
        Array.from({ length }, () => read(cursor)),
      );
    else skipItems(cursor, length, read);
  }
  return metadata;
}

function readHeader(cursor: Cursor, keepArrays: boolean): GgufHeader {
  const opening = cursor.take(Math.min(cursor.sizeBytes, MAGIC.length)).toString("latin1");
  if (opening === "vers") cursor.refuse("is a Git LFS pointer, not a GGUF file. Run `git lfs pull`.");
  if (opening !== MAGIC) cursor.refuse("is not a GGUF file.");
  const version = cursor.u32();
  if (version !== 2 && version !== 3) cursor.refuse(`is GGUF version ${version}; only 2 and 3 can be read.`);

  const tensorCount = cursor.atMost(cursor.u64(), MAX_ENTRIES, "tensors");
  const metadata = readMetadata(cursor, cursor.atMost(cursor.u64(), MAX_ENTRIES, "keys"), keepArrays);
  const shapes = new Map<string, number[]>();
  let dataBytes = 0;
  for (let tensor = 0; tensor < tensorCount; tensor++) {
    const name = cursor.string();
    const length = cursor.atMost(cursor.u32(), MAX_DIMENSIONS, "dimensions in a tensor");
    const shape = Array.from({ length }, cursor.u64).reverse();
    const type = TYPE_NAMES.get(cursor.u32());
    // A rarer type must at least start inside the file. llama.cpp checks its end.
    dataBytes = Math.max(dataBytes, cursor.u64() + (type ? tensorBytes({ type, shape }) : 1));
    shapes.set(name, shape);
  }
  const alignmentBytes = Number(metadata.get("general.alignment")) || DEFAULT_ALIGNMENT_BYTES;
  if (tensorCount > 0) cursor.need(aligned(cursor.position, alignmentBytes) + dataBytes);
  return { metadata, shapes };
}

/** Arrays, which are nearly all vocabulary, are left out unless asked for. */
export function readGguf(path: string, { arrays = false } = {}): GgufHeader {
  const descriptor = openSync(path, "r");
  try {
    return readHeader(new Cursor(path, descriptor), arrays);
  } finally {
    closeSync(descriptor);
  }
}
