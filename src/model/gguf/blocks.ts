// Writes ggml's simplest quantized blocks. Each has 32 codes after one or two F16 numbers:
//   Q4_0: scale x (code - 8)      Q4_1: scale x code + offset      Q8_0: scale x code, with signed codes
import { HALF_VALUES, toHalf } from "./floats.js";

export const BLOCK_VALUES = 32;
/** ggml's kernels negate codes, and -128 has no negation. */
export const LARGEST_Q8_CODE = 127;

/** Fills a buffer with one block after another. Each takes 32 of the numbers given, from the index `from`. */
export class BlockWriter {
  #at = 0;

  /** `name` is for the error about a number that F16 cannot hold. */
  constructor(
    private readonly name: string,
    readonly bytes: Buffer,
  ) {}

  /** Q4_1 with an offset, and otherwise Q4_0. A byte holds a code of each half of the block. */
  nibbles(codes: Float32Array, from: number, scale: number, offset?: number): void {
    this.#half(scale);
    if (offset !== undefined) this.#half(offset);
    for (let index = from; index < from + BLOCK_VALUES / 2; index++) {
      this.bytes[this.#at++] = (codes[index] as number) | ((codes[index + BLOCK_VALUES / 2] as number) << 4);
    }
  }

  /** Q8_0, from whole numbers that are within its range. */
  wholeBytes(levels: Float32Array, from: number, scale: number): void {
    this.#half(scale);
    for (let index = from; index < from + BLOCK_VALUES; index++)
      this.bytes[this.#at++] = levels[index] as number;
  }

  /** Q8_0, from any values. */
  roundedBytes(values: Float32Array, from: number): void {
    const scale = this.#half(largestIn(values, from) / LARGEST_Q8_CODE);
    const inverse = scale === 0 ? 0 : 1 / scale;
    for (let index = from; index < from + BLOCK_VALUES; index++) {
      const code = Math.floor((values[index] as number) * inverse + 0.5);
      this.bytes[this.#at++] = Math.max(-LARGEST_Q8_CODE, Math.min(LARGEST_Q8_CODE, code));
    }
  }

  /** Gives the number as it was stored. */
  #half(value: number): number {
    const bits = toHalf(value);
    const stored = HALF_VALUES[bits] as number;
    if (!Number.isFinite(stored)) throw notFinite(this.name);
    this.#at = this.bytes.writeUInt16LE(bits, this.#at);
    return stored;
  }
}

export const notFinite = (name: string) =>
  new Error(`${name} has a weight that is NaN, infinite or far too large.`);

/** The largest magnitude in a block, or NaN if it has one. */
export function largestIn(values: Float32Array, from: number): number {
  let largest = 0;
  for (let index = from; index < from + BLOCK_VALUES; index++)
    largest = Math.max(largest, Math.abs(values[index] as number));
  return largest;
}
