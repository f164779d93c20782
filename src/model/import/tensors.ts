// The changes that tensors undergo on their way into a GGUF file. Each works on one piece at a time.
import { createHash } from "node:crypto";
import { BLOCK_VALUES, BlockWriter } from "../gguf/blocks.js";
import { type FloatType, floatsOf } from "../gguf/floats.js";
import { bytesOf, type TensorType, tensorBytes } from "../gguf/format.js";
import type { RowTensor, TensorData } from "../gguf/writer.js";

/** Turns the values of each piece into another type. */
function converted<Type extends TensorType>(
  tensor: RowTensor<FloatType>,
  type: Type,
  convert: (values: Float32Array) => Uint8Array,
): RowTensor<Type> {
  const blockBytes = (of: TensorType) => tensorBytes({ type: of, shape: [BLOCK_VALUES] });
  async function* pieces(pieceBytes?: number) {
    const storedBytes = pieceBytes && (pieceBytes * blockBytes(tensor.type)) / blockBytes(type);
    for await (const piece of tensor.pieces(storedBytes)) yield convert(floatsOf(piece, tensor.type));
  }
  return { type, shape: tensor.shape, pieces };
}

/** The same values as F32, times `scale`. */
export function widened(tensor: RowTensor<FloatType>, scale = 1): RowTensor<"F32"> {
  return converted(tensor, "F32", (values) =>
    bytesOf(scale === 1 ? values : values.map((value) => value * scale)),
  );
}

/** The nearest values in Q8_0. `name` is for an error. */
export function rounded(tensor: RowTensor<FloatType>, name: string): RowTensor<"Q8_0"> {
  return converted(tensor, "Q8_0", (values) => {
    const blocks = new BlockWriter(name, tensorBytes({ type: "Q8_0", shape: [values.length] }));
    for (let from = 0; from < values.length; from += BLOCK_VALUES) blocks.roundedBytes(values, from);
    return blocks.bytes;
  });
}

/**
 * transformers rotates row i of a head with row i + half, and llama.cpp's `llama` architecture rotates
 * neighbours. So the two halves of each head are interleaved.
 */
export function interleavedHeads(tensor: RowTensor, headSize: number): TensorData {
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
export function stacked(first: TensorData, rest: TensorData[]): TensorData {
  async function* pieces() {
    for (const tensor of [first, ...rest]) yield* tensor.pieces();
  }
  return { type: first.type, shape: [1 + rest.length, ...first.shape], pieces };
}

/** `count` rows of a matrix, from `first` on. */
export function rowRange(tensor: TensorData, first: number, count: number): TensorData {
  const rowBytes = tensorBytes({ type: tensor.type, shape: tensor.shape.slice(1) });
  async function* pieces() {
    let at = 0;
    for await (const piece of tensor.pieces()) {
      yield piece.subarray(Math.max(0, first * rowBytes - at), Math.max(0, (first + count) * rowBytes - at));
      at += piece.length;
    }
  }
  return { type: tensor.type, shape: [count, ...tensor.shape.slice(1)], pieces };
}

export function vector(values: Float32Array): TensorData {
  return { type: "F32", shape: [values.length], pieces: () => [bytesOf(values)] };
}

export async function areEqual(first: TensorData, second: TensorData): Promise<boolean> {
  async function digestOf(tensor: TensorData): Promise<string> {
    const hash = createHash("sha256");
    for await (const piece of tensor.pieces()) hash.update(piece);
    return hash.digest("hex");
  }
  return (await digestOf(first)) === (await digestOf(second));
}
