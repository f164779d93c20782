// Writes a GGUF file as a stream, so that a model of any size needs memory for one piece of one tensor.
import { writeFile } from "node:fs/promises";
import {
  aligned,
  bytesOf,
  MAGIC,
  TENSOR_TYPES,
  type TensorType,
  tensorBytes,
  VALUE_TYPES,
} from "./format.js";

const VERSION = 3;

/** A bare number is written as a 32-bit unsigned integer. llama.cpp refuses a key of the wrong type. */
export type Value =
  | string
  | boolean
  | number
  | { f32: number }
  | { u16: number }
  | { i32: number }
  | string[]
  | boolean[]
  | Uint8Array
  | Int32Array
  | Float32Array;

/** A key whose value is undefined is left out. */
export type Metadata = Record<string, Value | undefined>;

export interface TensorData<Type extends TensorType = TensorType> {
  type: Type;
  /** Outermost first, as PyTorch gives it. GGUF stores the reverse. */
  shape: number[];
  /** The bytes in order, in pieces of any size. Each piece is valid only until the next is asked for. */
  pieces(): AsyncIterable<Uint8Array> | Iterable<Uint8Array>;
}

export const PIECE_BYTES = 2 ** 20;

export interface RowTensor<Type extends TensorType = TensorType> extends TensorData<Type> {
  /** Given the size of some rows, every piece but the last has exactly that size. Any piece has whole blocks. */
  pieces(pieceBytes?: number): AsyncIterable<Uint8Array>;
}

/** A copy of all of a tensor's data. */
export async function wholeOf(pieces: ReturnType<TensorData["pieces"]>): Promise<Uint8Array> {
  const copies: Buffer[] = [];
  for await (const piece of pieces) copies.push(Buffer.from(piece));
  return new Uint8Array(Buffer.concat(copies));
}

const u32 = (value: number) => bytesOf(Uint32Array.of(value));
const u64 = (value: number) => bytesOf(BigUint64Array.of(BigInt(value)));

function encodeStrings(texts: string[]): Buffer {
  const encoded = Buffer.alloc(texts.reduce((bytes, text) => bytes + 8 + Buffer.byteLength(text), 0));
  let at = 0;
  for (const text of texts) {
    const length = encoded.write(text, at + 8);
    encoded.writeUInt32LE(length, at);
    at += 8 + length;
  }
  return encoded;
}

function encodeValue(value: Value): Buffer[] {
  const array = (type: number, length: number, items: Buffer) => [
    u32(VALUE_TYPES.array),
    u32(type),
    u64(length),
    items,
  ];
  if (typeof value === "string") return [u32(VALUE_TYPES.string), encodeStrings([value])];
  if (typeof value === "boolean") return [u32(VALUE_TYPES.bool), Buffer.of(Number(value))];
  if (typeof value === "number") return [u32(VALUE_TYPES.u32), u32(value)];
  if (Array.isArray(value)) {
    return value.every((item) => typeof item === "string")
      ? array(VALUE_TYPES.string, value.length, encodeStrings(value))
      : array(VALUE_TYPES.bool, value.length, Buffer.from(value.map(Number)));
  }
  if (value instanceof Uint8Array) return array(VALUE_TYPES.u8, value.length, bytesOf(value));
  if (value instanceof Int32Array) return array(VALUE_TYPES.i32, value.length, bytesOf(value));
  if (value instanceof Float32Array) return array(VALUE_TYPES.f32, value.length, bytesOf(value));
  if ("u16" in value) return [u32(VALUE_TYPES.u16), bytesOf(Uint16Array.of(value.u16))];
  if ("i32" in value) return [u32(VALUE_TYPES.i32), bytesOf(Int32Array.of(value.i32))];
  return [u32(VALUE_TYPES.f32), bytesOf(Float32Array.of(value.f32))];
}

export function encodeHeader(metadata: Metadata, tensors: Map<string, TensorData>): Buffer {
  const entries = Object.entries(metadata).filter(
    (entry): entry is [string, Value] => entry[1] !== undefined,
  );
  const parts: Buffer[] = [Buffer.from(MAGIC), u32(VERSION), u64(tensors.size), u64(entries.length)];
  for (const [key, value] of entries) parts.push(encodeStrings([key]), ...encodeValue(value));

  let offsetBytes = 0;
  for (const [name, tensor] of tensors) {
    parts.push(encodeStrings([name]), u32(tensor.shape.length), ...tensor.shape.toReversed().map(u64));
    parts.push(u32(TENSOR_TYPES[tensor.type][0]), u64(offsetBytes));
    offsetBytes += aligned(tensorBytes(tensor));
  }
  return Buffer.concat(parts);
}

const paddingAfter = (bytes: number) => Buffer.alloc(aligned(bytes) - bytes);

export async function writeGguf(
  path: string,
  metadata: Metadata,
  tensors: Map<string, TensorData>,
  onProgress?: (doneBytes: number, totalBytes: number) => void,
): Promise<void> {
  const totalBytes = [...tensors.values()].reduce((sum, tensor) => sum + tensorBytes(tensor), 0);

  async function* content(): AsyncGenerator<Uint8Array> {
    const header = encodeHeader(metadata, tensors);
    yield Buffer.concat([header, paddingAfter(header.length)]);
    let doneBytes = 0;
    for (const [name, tensor] of tensors) {
      const endBytes = doneBytes + tensorBytes(tensor);
      for await (const piece of tensor.pieces()) {
        yield piece;
        doneBytes += piece.length;
        onProgress?.(doneBytes, totalBytes);
      }
      if (doneBytes !== endBytes) throw new Error(`The data of ${name} does not match its shape.`);
      yield paddingAfter(tensorBytes(tensor));
    }
  }

  // Unlike a stream, this has written each piece before it asks for the next.
  await writeFile(path, content());
}
