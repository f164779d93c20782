// Seeded random tensors. A tensor's values depend only on the seed and its name.
import { createCipheriv, createHash } from "node:crypto";
import { halvesOf } from "../../model/gguf/floats.js";
import { bytesOf, elementCount, tensorBytes } from "../../model/gguf/format.js";
import { Scratch } from "../../model/gguf/scratch.js";
import type { TensorData } from "../../model/gguf/writer.js";

const Q8_0_BLOCK_VALUES = 32;
const Q8_0_BLOCK_BYTES = 34;
/** A prime number of blocks, so that the rows of a tiled matrix start at different places in the tile. */
const TILE_VALUES = 65_537 * Q8_0_BLOCK_VALUES;

/** A tensor to generate. A matrix keeps the size of its input, times a gain, unless it is given its spread. */
export type TensorRow = [name: string, shape: number[], gainOrSpread?: number | Spread];

export interface Spread {
  mean?: number;
  deviation: number;
}

type NarrowType = "F16" | "BF16" | "Q8_0";

export interface WeightOptions {
  /** The type of the matrices. All else is F32. */
  type?: "F32" | NarrowType;
  /** Each matrix that is not F32 repeats its first 2 million values, so that gigabytes are written as fast as the disk takes them. */
  tiled?: boolean;
}

export function randomBytes(seed: number, name: string, length: number): Buffer {
  const key = createHash("sha256").update(`${seed} ${name}`).digest();
  return createCipheriv("aes-256-ctr", key, Buffer.alloc(16)).update(Buffer.alloc(length));
}

/** Uniform values with this mean and standard deviation. */
export function randomFloats(
  seed: number,
  name: string,
  shape: number[],
  { mean = 0, deviation }: Spread,
): Float32Array {
  const bytes = randomBytes(seed, name, elementCount(shape) * 2);
  const step = (deviation * Math.sqrt(3)) / 2 ** 15;
  const values = new Float32Array(elementCount(shape));
  for (let index = 0; index < values.length; index++)
    values[index] = mean + bytes.readInt16LE(index * 2) * step;
  return values;
}

/** For positive values. The mantissa is cut, not rounded. */
function toHalf(value: number): number {
  const exponent = Math.max(Math.floor(Math.log2(value)), -14);
  return ((exponent + 14) << 10) + Math.floor((value / 2 ** exponent) * 1024);
}

function randomQ8(seed: number, name: string, shape: number[], { deviation }: Spread): Buffer {
  const blocks = randomBytes(seed, name, tensorBytes({ type: "Q8_0", shape }));
  const scale = toHalf((deviation * Math.sqrt(3)) / 128);
  for (let at = 0; at < blocks.length; at += Q8_0_BLOCK_BYTES) blocks.writeUInt16LE(scale, at);
  // ggml's kernels negate weights, and -128 has no negation.
  for (let at = blocks.indexOf(0x80); at >= 0; at = blocks.indexOf(0x80, at + 1)) {
    if (at % Q8_0_BLOCK_BYTES >= 2) blocks[at] = 0;
  }
  return blocks;
}

/** The upper half of each float. */
function brainFloatsOf(floats: Float32Array): Buffer {
  return bytesOf(Uint16Array.from(new Uint32Array(floats.buffer), (bits) => bits >>> 16));
}

const RANDOM_MATRICES: Record<NarrowType, typeof randomQ8> = {
  F16: (...tensor) => halvesOf(randomFloats(...tensor), new Scratch()),
  BF16: (...tensor) => brainFloatsOf(randomFloats(...tensor)),
  Q8_0: randomQ8,
};

function* repeated(tile: Buffer, totalBytes: number): Generator<Buffer> {
  for (let left = totalBytes; left > 0; left -= tile.length) yield tile.subarray(0, left);
}

/** Norms sit near 1, and biases near 0. */
export function spreadOf(name: string, shape: number[], gain = 1): Spread {
  if (name.includes("norm")) return { mean: 1, deviation: 0.1 };
  return { deviation: shape.length === 1 ? 0.3 : gain / Math.sqrt(shape.at(-1) as number) };
}

function randomTensor(
  seed: number,
  [name, shape, size]: TensorRow,
  { type = "F32", tiled }: WeightOptions,
): TensorData {
  const spread = typeof size === "object" ? size : spreadOf(name, shape, size);
  const fillsBlocks = shape.length > 1 && Number(shape.at(-1)) % Q8_0_BLOCK_VALUES === 0;
  if (type === "F32" || !fillsBlocks || /gate_inp|norm|bias|rel_b/.test(name)) {
    return { type: "F32", shape, pieces: () => [bytesOf(randomFloats(seed, name, shape, spread))] };
  }
  const random = (sizes: number[]) => RANDOM_MATRICES[type](seed, name, sizes, spread);
  const pieces = () =>
    tiled ? repeated(random([TILE_VALUES]), tensorBytes({ type, shape })) : [random(shape)];
  return { type, shape, pieces };
}

/** Tensors for the GGUF writer. Their values are made as it asks for them. */
export function randomTensors(
  seed: number,
  rows: TensorRow[],
  options: WeightOptions = {},
): Map<string, TensorData> {
  return new Map(rows.map((row) => [row[0], randomTensor(seed, row, options)]));
}
