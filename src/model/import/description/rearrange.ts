// Moves a tensor's values about, and holds at most one matrix of it, or one expert's, at a time.

import { elementCount, TENSOR_TYPES, tensorBytes } from "../../gguf/format.js";
import { Scratch } from "../../gguf/scratch.js";
import { PIECE_BYTES, type RowTensor, type TensorData } from "../../gguf/writer.js";

/** Some of the indices along one axis, in a new order. */
export interface Selection {
  /** The same choice is made within each run of this many indices. By default the run is the whole axis. */
  period?: number;
  /** The indices to take from a run of `length`. */
  order(length: number): number[];
}

export const range = (first: number, count: number) => Array.from({ length: count }, (_, at) => first + at);

/** transformers rotates row i of a head with row i + half. Some of llama.cpp's architectures rotate neighbours. */
export const interleavedHeads = (headSize: number): Selection => ({
  period: headSize,
  order: (length) => range(0, length).map((row) => (row >> 1) + (row & 1) * (length / 2)),
});

/** The first or the second half. */
export const half = (which: 0 | 1): Selection => ({
  order: (length) => range(which * (length >> 1), length >> 1),
});

/** The even or the odd indices. */
export const everyOther = (first: 0 | 1): Selection => ({ period: 2, order: () => [first] });

/** The same bytes, in pieces of exactly this size but for the last. */
async function* recut(pieces: ReturnType<TensorData["pieces"]>, pieceBytes: number) {
  using scratch = new Scratch();
  const waiting = scratch.bytes(pieceBytes);
  let bytes = 0;
  for await (let piece of pieces) {
    while (bytes + piece.length >= pieceBytes) {
      waiting.set(piece.subarray(0, pieceBytes - bytes), bytes);
      yield waiting;
      piece = piece.subarray(pieceBytes - bytes);
      bytes = 0;
    }
    waiting.set(piece, bytes);
    bytes += piece.length;
  }
  if (bytes > 0) yield waiting.subarray(0, bytes);
}

/** Cuts a tensor into units of `unitBytes`, and has `rewrite` fill `resultBytes` from each. */
function unitByUnit(
  tensor: RowTensor,
  shape: number[],
  [unitBytes, resultBytes]: [number, number],
  rewrite: (unit: Uint8Array, result: Uint8Array) => void,
): RowTensor {
  async function* rewritten() {
    for await (const piece of recut(tensor.pieces(), Math.ceil(PIECE_BYTES / unitBytes) * unitBytes)) {
      const units = piece.length / unitBytes;
      using scratch = new Scratch();
      const results = scratch.bytes(units * resultBytes);
      for (let unit = 0; unit < units; unit++)
        rewrite(piece.subarray(unit * unitBytes), results.subarray(unit * resultBytes));
      yield results;
    }
  }
  return { type: tensor.type, shape, pieces: (bytes) => (bytes ? recut(rewritten(), bytes) : rewritten()) };
}

/** Joins consecutive indices, so that each run is one copy. */
function runsOf(indices: number[]): { first: number; count: number }[] {
  const runs: { first: number; count: number }[] = [];
  for (const index of indices) {
    const last = runs.at(-1);
    if (last && index === last.first + last.count) last.count++;
    else runs.push({ first: index, count: 1 });
  }
  return runs;
}

/** `name` is for an error. */
export function selected(tensor: RowTensor, axis: number, selection: Selection, name: string): RowTensor {
  const { type, shape } = tensor;
  const length = shape[axis] ?? 0;
  const period = selection.period ?? length;
  const misfit = (problem: string) => new Error(`${name} is [${shape.join(", ")}], and ${problem}.`);
  const order = length % period === 0 ? selection.order(period) : [];
  if (order.length === 0 || order.some((index) => !Number.isInteger(index) || index >= period))
    throw misfit("does not fit the heads of its model");

  const inner = elementCount(shape.slice(axis + 1));
  function bytesOf(indices: number): number {
    if ((indices * inner) % TENSOR_TYPES[type][1] === 0)
      return tensorBytes({ type, shape: [indices, inner] });
    throw misfit(`its heads are not whole blocks of ${type}. End the model's name with :Q8_0`);
  }
  const copies = runsOf(order).map(({ first, count }) => [bytesOf(first), bytesOf(first + count)] as const);
  const newShape = shape.with(axis, (length / period) * order.length);
  return unitByUnit(tensor, newShape, [bytesOf(period), bytesOf(order.length)], (unit, result) => {
    let at = 0;
    for (const [start, end] of copies) {
      result.set(unit.subarray(start, end), at);
      at += end - start;
    }
  });
}

/** Swaps the last two axes of a tensor of floats. */
export function transposed(tensor: RowTensor): RowTensor {
  const [rows = 1, columns = 1] = tensor.shape.slice(-2);
  const matrixBytes = tensorBytes({ type: tensor.type, shape: [rows, columns] });
  const Words = tensor.type === "F32" ? Uint32Array : Uint16Array;
  const wordsOf = ({ buffer, byteOffset }: Uint8Array) =>
    new Words(buffer as ArrayBuffer, byteOffset, rows * columns);
  const shape = [...tensor.shape.slice(0, -2), columns, rows];
  return unitByUnit(tensor, shape, [matrixBytes, matrixBytes], (matrix, result) => {
    const [from, to] = [wordsOf(matrix), wordsOf(result)];
    for (let column = 0; column < columns; column++)
      for (let row = 0; row < rows; row++) to[column * rows + row] = from[row * columns + column] as number;
  });
}

/** Tensors of one type and shape, along a new first axis. */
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
