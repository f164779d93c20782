// Changes a tensor's values or their type, one piece at a time.

import { createHash } from "node:crypto";
import { BLOCK_VALUES, BlockWriter } from "../../gguf/blocks.js";
import { type FloatType, floatsOf } from "../../gguf/floats.js";
import { bytesOf, type TensorType, tensorBytes } from "../../gguf/format.js";
import { Scratch } from "../../gguf/scratch.js";
import type { RowTensor, TensorData } from "../../gguf/writer.js";

/** Turns the values of each piece into another type. */
function converted<Type extends TensorType>(
  tensor: RowTensor<FloatType>,
  type: Type,
  convert: (values: Float32Array, scratch: Scratch) => Uint8Array,
): RowTensor<Type> {
  const blockBytes = (of: TensorType) => tensorBytes({ type: of, shape: [BLOCK_VALUES] });
  async function* pieces(pieceBytes?: number) {
    const storedBytes = pieceBytes && (pieceBytes * blockBytes(tensor.type)) / blockBytes(type);
    for await (const piece of tensor.pieces(storedBytes)) {
      using scratch = new Scratch();
      yield convert(floatsOf(piece, tensor.type, scratch), scratch);
    }
  }
  return { type, shape: tensor.shape, pieces };
}

/** The same values as F32, times `factor`. */
export function widened(tensor: RowTensor<FloatType>, factor = 1): RowTensor<"F32"> {
  return factor === 1 ? converted(tensor, "F32", bytesOf) : mapped(tensor, (value) => value * factor);
}

/** Each value's replacement, as F32. */
export function mapped(tensor: RowTensor<FloatType>, replace: (value: number) => number): RowTensor<"F32"> {
  return converted(tensor, "F32", (values, scratch) => {
    const results = scratch.floats(values.length);
    for (let at = 0; at < values.length; at++) results[at] = replace(values[at] as number);
    return bytesOf(results);
  });
}

/** Multiplies one of these tensors, which must be of floats, such as a norm. */
export function scale(tensors: Map<string, TensorData>, name: string, factor: number): void {
  tensors.set(name, widened(tensors.get(name) as RowTensor<FloatType>, factor));
}

/** The nearest values in Q8_0. `name` is for an error. */
export function rounded(tensor: RowTensor<FloatType>, name: string): RowTensor<"Q8_0"> {
  return converted(tensor, "Q8_0", (values, scratch) => {
    const blocks = new BlockWriter(
      name,
      scratch.bytes(tensorBytes({ type: "Q8_0", shape: [values.length] })),
    );
    for (let from = 0; from < values.length; from += BLOCK_VALUES) blocks.roundedBytes(values, from);
    return blocks.bytes;
  });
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
