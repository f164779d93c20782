// Seeded random tensors. A tensor's values depend only on the seed and its name.
import { createCipheriv, createHash } from "node:crypto";
import { bytesOf, elementCount, tensorBytes } from "../../dist/model/gguf/format.js";

const Q8_0_BLOCK_BYTES = 34;

function randomBytes(seed, name, length) {
  const key = createHash("sha256").update(`${seed} ${name}`).digest();
  return createCipheriv("aes-256-ctr", key, Buffer.alloc(16)).update(Buffer.alloc(length));
}

/** Uniform values with this mean and standard deviation. */
export function randomFloats(seed, name, shape, { mean = 0, deviation }) {
  const bytes = randomBytes(seed, name, elementCount(shape) * 2);
  const step = (deviation * Math.sqrt(3)) / 2 ** 15;
  const values = new Float32Array(elementCount(shape));
  for (let index = 0; index < values.length; index++)
    values[index] = mean + bytes.readInt16LE(index * 2) * step;
  return values;
}

/** For positive values. The mantissa is cut, not rounded. */
function toHalf(value) {
  const exponent = Math.max(Math.floor(Math.log2(value)), -14);
  return ((exponent + 14) << 10) + Math.floor((value / 2 ** exponent) * 1024);
}

function randomQ8(seed, name, shape, { deviation }) {
  const blocks = randomBytes(seed, name, tensorBytes({ type: "Q8_0", shape }));
  const scale = toHalf((deviation * Math.sqrt(3)) / 128);
  for (let at = 0; at < blocks.length; at += Q8_0_BLOCK_BYTES) blocks.writeUInt16LE(scale, at);
  // ggml's kernels negate weights, and -128 has no negation.
  for (let at = blocks.indexOf(0x80); at >= 0; at = blocks.indexOf(0x80, at + 1)) {
    if (at % Q8_0_BLOCK_BYTES >= 2) blocks[at] = 0;
  }
  return blocks;
}

/** Norms sit near 1. A matrix keeps the size of its input, times `gain`. */
export function spreadOf(name, shape, gain = 1) {
  if (name.includes("norm")) return { mean: 1, deviation: 0.1 };
  return { deviation: shape.length === 1 ? 0.3 : gain / Math.sqrt(shape.at(-1)) };
}

/** Tensors for the GGUF writer, from rows of [name, shape, gain]. */
export function randomTensors(seed, rows, matrixType = "F32") {
  return new Map(
    rows.map(([name, shape, gain]) => {
      const spread = spreadOf(name, shape, gain);
      const isQuantized = matrixType === "Q8_0" && shape.length > 1 && !/gate_inp|ssm_|bias/.test(name);
      const pieces = () => [bytesOf((isQuantized ? randomQ8 : randomFloats)(seed, name, shape, spread))];
      return [name, { type: isQuantized ? "Q8_0" : "F32", shape, pieces }];
    }),
  );
}
