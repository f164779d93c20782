// gpt-oss's experts in MXFP4: 32 four-bit floats share a power of two. GGUF has the same type, in another order.

import type { Module } from "../../checkpoint/module.js";
import { notFinite } from "../../gguf/blocks.js";
import type { FloatType } from "../../gguf/floats.js";
import { bytesOf, tensorBytes } from "../../gguf/format.js";
import { Scratch } from "../../gguf/scratch.js";
import { PIECE_BYTES, type RowTensor } from "../../gguf/writer.js";

const CODE_BYTES = 16;
const BLOCK_VALUES = 2 * CODE_BYTES;
/** The value of each code. The top bit is the sign. */
const VALUES = [1, -1].flatMap((sign) => [0, 0.5, 1, 1.5, 2, 3, 4, 6].map((value) => sign * value));
const EXPONENT_BIAS = 127;
const NOT_A_NUMBER = 255;

/** A checkpoint packs neighbours into a byte, the first in its low half. */
const codeAt = (codes: Uint8Array, index: number) =>
  ((codes[index >> 1] as number) >> ((index & 1) * 4)) & 15;

/** In GGUF the exponent comes first, and a byte holds a code of each half of the block. */
function asBlocks(codes: Uint8Array, exponents: Uint8Array, scratch: Scratch): Uint8Array {
  const blocks = scratch.bytes(exponents.length * (1 + CODE_BYTES));
  for (let block = 0, at = 0; block < exponents.length; block++) {
    blocks[at++] = exponents[block] as number;
    for (let index = block * BLOCK_VALUES, end = index + CODE_BYTES; index < end; index++)
      blocks[at++] = codeAt(codes, index) | (codeAt(codes, index + CODE_BYTES) << 4);
  }
  return blocks;
}

function asFloats(codes: Uint8Array, exponents: Uint8Array, scratch: Scratch): Float32Array {
  const floats = scratch.floats(exponents.length * BLOCK_VALUES);
  for (const [block, exponent] of exponents.entries()) {
    const scale = 2 ** (exponent - EXPONENT_BIAS);
    for (let index = block * BLOCK_VALUES; index < (block + 1) * BLOCK_VALUES; index++)
      floats[index] = scale * (VALUES[codeAt(codes, index)] as number);
  }
  return floats;
}

/** BF16 is the upper half of F32, and holds every MXFP4 value exactly. The result takes the floats' place. */
function upperHalves({ buffer, length }: Float32Array): Uint16Array {
  const [words, halves] = [new Uint32Array(buffer, 0, length), new Uint16Array(buffer, 0, length)];
  for (let index = 0; index < length; index++) halves[index] = (words[index] as number) >>> 16;
  return halves;
}

/** Takes a module's NAME_blocks and NAME_scales, and gives their weights in both forms. */
export function mxfp4Tensor(
  module: Module,
  part: string,
): { blocks: RowTensor; floats: RowTensor<FloatType> } {
  const codes = module.take(part, ["U8"], [null, null, null, CODE_BYTES]);
  const [experts = 0, rows = 0, blocksInRow = 0] = codes.shape;
  const scales = module.take(part.replace(/blocks$/, "scales"), ["U8"], [experts, rows, blocksInRow]);

  function tensorOf<Type extends "MXFP4" | "BF16">(type: Type, encode: typeof asBlocks): RowTensor<Type> {
    async function* pieces(pieceBytes = PIECE_BYTES) {
      const blocksEach = Math.ceil(pieceBytes / tensorBytes({ type, shape: [BLOCK_VALUES] }));
      using forScales = new Scratch();
      const exponents = await scales.read(forScales);
      if (exponents.includes(NOT_A_NUMBER)) throw notFinite(module.label);
      let first = 0;
      for await (const piece of codes.pieces(blocksEach * CODE_BYTES)) {
        using forPiece = new Scratch();
        yield encode(piece, exponents.subarray(first, first + blocksEach), forPiece);
        first += blocksEach;
      }
    }
    return { type, shape: [experts, rows, blocksInRow * BLOCK_VALUES], pieces };
  }
  return {
    blocks: tensorOf("MXFP4", asBlocks),
    floats: tensorOf("BF16", (...stored) => bytesOf(upperHalves(asFloats(...stored)))),
  };
}
