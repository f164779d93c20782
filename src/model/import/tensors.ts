// The changes that tensors undergo on their way into a GGUF file. Each works on one piece at a time.
import { bytesOf, tensorBytes } from "../gguf/format.js";
import type { TensorData } from "../gguf/writer.js";
import type { FloatType, StoredTensor } from "./safetensors.js";

export type FloatTensor = TensorData<FloatType>;

function halfValue(bits: number): number {
  const exponent = (bits >> 10) & 31;
  const fraction = (bits & 1023) / 1024;
  const special = fraction === 0 ? Number.POSITIVE_INFINITY : Number.NaN;
  const finite = exponent === 0 ? fraction * 2 ** -14 : (1 + fraction) * 2 ** (exponent - 15);
  return (bits & 0x8000 ? -1 : 1) * (exponent === 31 ? special : finite);
}

const HALF_VALUES = Float32Array.from({ length: 2 ** 16 }, (_, bits) => halfValue(bits));

function floatsOf(piece: Uint8Array, type: FloatType): Float32Array {
  if (type === "F32") return new Float32Array(piece.buffer, piece.byteOffset, piece.length / 4);
  const halves = new Uint16Array(piece.buffer, piece.byteOffset, piece.length / 2);
  const floats = new Float32Array(halves.length);
  const bits = new Uint32Array(floats.buffer);
  for (let index = 0; index < halves.length; index++) {
    const half = halves[index] as number;
    if (type === "BF16") bits[index] = half << 16;
    else floats[index] = HALF_VALUES[half] as number;
  }
  return floats;
}

/** The same values as F32, times `scale`. */
export function widened(tensor: FloatTensor, scale = 1): FloatTensor {
  async function* pieces() {
    for await (const piece of tensor.pieces()) {
      const floats = floatsOf(piece, tensor.type);
      yield bytesOf(scale === 1 ? floats : floats.map((value) => value * scale));
    }
  }
  return { type: "F32", shape: tensor.shape, pieces };
}

/**
 * transformers rotates row i of a head with row i + half, and llama.cpp's `llama` architecture rotates
 * neighbours. So the two halves of each head are interleaved.
 */
export function interleavedHeads(tensor: StoredTensor, headSize: number): FloatTensor {
  const rowBytes = tensorBytes({ type: tensor.type, shape: tensor.shape.slice(1) });
  async function* pieces() {
    for await (const head of tensor.pieces(headSize * rowBytes)) {
      const interleaved = Buffer.alloc(head.length);
      for (let row = 0; row < headSize; row++) {
        const from = ((row >> 1) + (row & 1) * (headSize / 2)) * rowBytes;
        interleaved.set(head.subarray(from, from + rowBytes), row * rowBytes);
      }
      yield interleaved;
    }
  }
  return { type: tensor.type, shape: tensor.shape, pieces };
}

/** Tensors of one type and shape, along a new first dimension. */
export function stacked(first: FloatTensor, rest: FloatTensor[]): FloatTensor {
  async function* pieces() {
    for (const tensor of [first, ...rest]) yield* tensor.pieces();
  }
  return { type: first.type, shape: [1 + rest.length, ...first.shape], pieces };
}

export function vector(values: Float32Array): FloatTensor {
  return { type: "F32", shape: [values.length], pieces: () => [bytesOf(values)] };
}
