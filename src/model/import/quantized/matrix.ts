// A quantized matrix in the one form that every scheme is read into, and its way from there into a GGUF tensor.
// A weight is scale x (code - zero). The columns fall into groups, and a row has a scale and a zero for each group.

import { BLOCK_VALUES, BlockWriter, LARGEST_Q8_CODE, largestIn, notFinite } from "../../gguf/blocks.js";
import { halvesOf } from "../../gguf/floats.js";
import { bytesOf, tensorBytes } from "../../gguf/format.js";
import { Scratch } from "../../gguf/scratch.js";
import { PIECE_BYTES, type RowTensor } from "../../gguf/writer.js";

/** From the smallest. Each can hold whatever those before it can. */
export const BLOCK_TYPES = ["Q4_0", "Q4_1", "Q8_0"] as const;
export type BlockType = (typeof BLOCK_TYPES)[number];

export interface LoadedMatrix {
  /** The group of each column. */
  groupOf: Int32Array;
  readCodes(row: number, codes: Float32Array): void;
  scale(row: number, group: number): number;
  zero(row: number, group: number): number;
}

export interface Matrix {
  /** Of its module, with the checkpoint's. */
  name: string;
  rows: number;
  columns: number;
  groups: number;
  /** The smallest type that holds its codes as they are. With none, its weights are rounded again. */
  exactType: BlockType | undefined;
  /** Reads all of it into `scratch`. */
  load(scratch: Scratch): Promise<LoadedMatrix>;
}

/** A block has one scale, so it can keep the codes only of columns that are in one group. */
export function groupsFillBlocks(groupOf: Int32Array): boolean {
  return groupOf.every((group, column) => group === groupOf[column - (column % BLOCK_VALUES)]);
}

/** One row at a time. */
class Row {
  readonly codes: Float32Array;
  readonly scales: Float32Array;
  readonly zeros: Float32Array;
  readonly groupOf: Int32Array;
  /** Each code less its zero, and each weight. Both are set by `expand`. */
  readonly levels: Float32Array;
  readonly weights: Float32Array;

  constructor(
    matrix: Matrix,
    private readonly loaded: LoadedMatrix,
    scratch: Scratch,
  ) {
    this.groupOf = loaded.groupOf;
    this.codes = scratch.floats(matrix.columns);
    this.levels = scratch.floats(matrix.columns);
    this.weights = scratch.floats(matrix.columns);
    this.scales = scratch.floats(matrix.groups);
    this.zeros = scratch.floats(matrix.groups);
  }

  read(row: number): void {
    this.loaded.readCodes(row, this.codes);
    for (let group = 0; group < this.scales.length; group++) {
      this.scales[group] = this.loaded.scale(row, group);
      this.zeros[group] = this.loaded.zero(row, group);
    }
  }

  expand(): void {
    const { codes, levels, weights, scales, zeros, groupOf } = this;
    for (let column = 0; column < codes.length; column++) {
      const group = groupOf[column] as number;
      const level = (codes[column] as number) - (zeros[group] as number);
      levels[column] = level;
      weights[column] = level * (scales[group] as number);
    }
  }
}

function writeBlocks(row: Row, type: BlockType, keepsCodes: boolean, blocks: BlockWriter): void {
  if (type === "Q8_0") row.expand();
  for (let from = 0; from < row.codes.length; from += BLOCK_VALUES) {
    const group = row.groupOf[from] as number;
    const scale = row.scales[group] as number;
    if (type === "Q4_0") blocks.nibbles(row.codes, from, scale);
    else if (type === "Q4_1") blocks.nibbles(row.codes, from, scale, -scale * (row.zeros[group] as number));
    else if (keepsCodes && largestIn(row.levels, from) <= LARGEST_Q8_CODE)
      blocks.wholeBytes(row.levels, from, scale);
    else blocks.roundedBytes(row.weights, from);
  }
}

/** A block type must be the matrix's `exactType` or a later one, and its columns must fill whole blocks. */
export function tensorOf<Type extends BlockType | "F16" | "F32">(
  matrix: Matrix,
  type: Type,
): RowTensor<Type> {
  const { name, rows, columns, exactType } = matrix;
  const rowBytes = tensorBytes({ type, shape: [columns] });

  function encode(row: Row, first: number, count: number, scratch: Scratch): Uint8Array {
    if (type !== "F16" && type !== "F32") {
      const blocks = new BlockWriter(name, scratch.bytes(count * rowBytes));
      for (let index = 0; index < count; index++) {
        row.read(first + index);
        writeBlocks(row, type as BlockType, exactType !== undefined, blocks);
      }
      return blocks.bytes;
    }
    const weights = scratch.floats(count * columns);
    for (let index = 0; index < count; index++) {
      row.read(first + index);
      row.expand();
      weights.set(row.weights, index * columns);
    }
    if (!weights.every(Number.isFinite)) throw notFinite(name);
    return type === "F32" ? bytesOf(weights) : halvesOf(weights, scratch);
  }

  async function* pieces(pieceBytes = PIECE_BYTES) {
    using forMatrix = new Scratch();
    const row = new Row(matrix, await matrix.load(forMatrix), forMatrix);
    const rowsEach = Math.ceil(pieceBytes / rowBytes);
    for (let first = 0; first < rows; first += rowsEach) {
      using forPiece = new Scratch();
      yield encode(row, first, Math.min(rowsEach, rows - first), forPiece);
    }
  }
  return { type, shape: [rows, columns], pieces };
}
