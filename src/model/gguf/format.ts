// What the GGUF reader and writer agree on: the format's constants and the sizes of its tensor types.

export const MAGIC = "GGUF";
export const DEFAULT_ALIGNMENT_BYTES = 32;

export const VALUE_TYPES = {
  u8: 0,
  i8: 1,
  u16: 2,
  i16: 3,
  u32: 4,
  i32: 5,
  f32: 6,
  bool: 7,
  string: 8,
  array: 9,
  u64: 10,
  i64: 11,
  f64: 12,
} as const;

/** ggml's id for each type, then the elements and the bytes in one of its blocks. */
export const TENSOR_TYPES = {
  F32: [0, 1, 4],
  F16: [1, 1, 2],
  Q4_0: [2, 32, 18],
  Q4_1: [3, 32, 20],
  Q5_0: [6, 32, 22],
  Q5_1: [7, 32, 24],
  Q8_0: [8, 32, 34],
  Q2_K: [10, 256, 84],
  Q3_K: [11, 256, 110],
  Q4_K: [12, 256, 144],
  Q5_K: [13, 256, 176],
  Q6_K: [14, 256, 210],
  IQ4_NL: [20, 32, 18],
  IQ4_XS: [23, 256, 136],
  BF16: [30, 1, 2],
  MXFP4: [39, 32, 17],
} as const;

export type TensorType = keyof typeof TENSOR_TYPES;

export function elementCount(shape: readonly number[]): number {
  return shape.reduce((count, length) => count * length, 1);
}

export function tensorBytes({ type, shape }: { type: TensorType; shape: readonly number[] }): number {
  const [, blockElements, blockBytes] = TENSOR_TYPES[type];
  return (elementCount(shape) / blockElements) * blockBytes;
}

export function aligned(bytes: number, alignmentBytes = DEFAULT_ALIGNMENT_BYTES): number {
  return Math.ceil(bytes / alignmentBytes) * alignmentBytes;
}

export function bytesOf(view: ArrayBufferView): Buffer {
  return Buffer.from(view.buffer, view.byteOffset, view.byteLength);
}
