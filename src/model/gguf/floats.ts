// The narrow floating-point formats that weights are stored in, to and from JavaScript's numbers.

import { bytesOf } from "./format.js";
import type { Scratch } from "./scratch.js";

export const FLOAT_TYPES = ["F32", "F16", "BF16"] as const;
export type FloatType = (typeof FLOAT_TYPES)[number];

/** The value of every bit pattern of a format that has a sign, an exponent and a fraction, as in IEEE 754. */
function valuesOf(exponentBits: number, fractionBits: number, { hasInfinity = true } = {}): Float32Array {
  const [topExponent, topFraction] = [2 ** exponentBits - 1, 2 ** fractionBits - 1];
  const bias = topExponent >> 1;
  function magnitude(exponent: number, fraction: number): number {
    if (exponent === topExponent && hasInfinity)
      return fraction === 0 ? Number.POSITIVE_INFINITY : Number.NaN;
    if (exponent === topExponent && fraction === topFraction) return Number.NaN;
    return (Math.min(exponent, 1) + fraction / 2 ** fractionBits) * 2 ** (Math.max(exponent, 1) - bias);
  }
  return Float32Array.from({ length: 2 ** (1 + exponentBits + fractionBits) }, (_, bits) => {
    const sign = bits >> (exponentBits + fractionBits) ? -1 : 1;
    return sign * magnitude((bits >> fractionBits) & topExponent, bits & topFraction);
  });
}

export const HALF_VALUES = valuesOf(5, 10);
/** By their names in a safetensors file. */
export const FP8_VALUES = { F8_E4M3: valuesOf(4, 3, { hasInfinity: false }), F8_E5M2: valuesOf(5, 2) };

const HALF_INFINITY = 0x7c00;
const HALF_LEAST_EXPONENT = -14;
const SINGLE = new Float32Array(1);
const SINGLE_BITS = new Uint32Array(SINGLE.buffer);
/** For each exponent from the least: how many steps of the fraction make 1. */
const HALF_STEPS = Float64Array.from({ length: 30 }, (_, above) => 2 ** (10 - HALF_LEAST_EXPONENT - above));

/** The bits of the nearest F16. Whatever it cannot hold, NaN included, becomes an infinity. */
export function toHalf(value: number): number {
  SINGLE[0] = value;
  const bits = SINGLE_BITS[0] as number;
  const above = Math.max(((bits >>> 23) & 255) - 127 - HALF_LEAST_EXPONENT, 0);
  const steps = HALF_STEPS[above];
  // The fraction's leading 1 carries into the exponent.
  const magnitude = steps === undefined ? HALF_INFINITY : (above << 10) + Math.round(Math.abs(value) * steps);
  return ((bits >>> 16) & 0x8000) | magnitude;
}

export function floatsOf(piece: Uint8Array, type: FloatType, scratch?: Scratch): Float32Array {
  if (type === "F32") return new Float32Array(piece.buffer, piece.byteOffset, piece.length / 4);
  const halves = new Uint16Array(piece.buffer, piece.byteOffset, piece.length / 2);
  const floats = scratch?.floats(halves.length) ?? new Float32Array(halves.length);
  const bits = new Uint32Array(floats.buffer, 0, floats.length);
  for (let index = 0; index < halves.length; index++) {
    const half = halves[index] as number;
    if (type === "BF16") bits[index] = half << 16;
    else floats[index] = HALF_VALUES[half] as number;
  }
  return floats;
}

export function halvesOf(floats: Float32Array, scratch: Scratch): Buffer {
  const halves = new Uint16Array(scratch.bytes(2 * floats.length).buffer, 0, floats.length);
  for (let index = 0; index < floats.length; index++) halves[index] = toHalf(floats[index] as number);
  return bytesOf(halves);
}
