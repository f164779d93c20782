// How each maker lays a quantized matrix out in tensors. Shapes are given with R for rows (outputs), C for columns
// (inputs) and G for groups. A *word* is 32 bits, with its first code in the lowest.

import type { Module } from "../../checkpoint/module.js";
import { readFloats, readWords, type StoredTensor } from "../../checkpoint/safetensors.js";
import { FLOAT_TYPES, FP8_VALUES } from "../../gguf/floats.js";
import { Scratch } from "../../gguf/scratch.js";
import { type BlockType, groupsFillBlocks, type Matrix } from "./matrix.js";

const WORDS = ["I32"];
const ANY = null;

const codeAt = (word: number | undefined, place: number, bits: number) =>
  ((word as number) >>> (place * bits)) & ((1 << bits) - 1);

/** Spreads words that lie `stride` apart over a row's codes. */
function unpackRow(
  words: Int32Array,
  first: number,
  stride: number,
  bits: number,
  codes: Float32Array,
): void {
  const mask = (1 << bits) - 1;
  for (let column = 0, at = first; column < codes.length; at += stride) {
    const word = words[at] as number;
    for (let shift = 0; shift < 32 && column < codes.length; shift += bits)
      codes[column++] = (word >>> shift) & mask;
  }
}

/** How many rows or columns share a scale. Only a size that the config gives may leave the last group short. */
function groupSize(
  module: Module,
  scales: StoredTensor,
  length: number,
  groups: number,
  configured: number[],
) {
  const size = configured.find((each) => each > 0 && Math.ceil(length / each) === groups) ?? length / groups;
  if (Number.isInteger(size)) return size;
  throw module.misfit(scales, `cannot divide ${length} weights into groups`);
}

/** The groups of a matrix's columns: as `order` lists them, for act-order, and otherwise in runs of one size. */
async function columnGroups(
  module: Module,
  { scales, order }: { scales: StoredTensor; order?: StoredTensor },
  { columns, groups }: { columns: number; groups: number },
  configured: number[],
) {
  using scratch = new Scratch();
  const listed = order && (await readWords(order, scratch));
  // compressed-tensors fills an order that it never set with -1.
  if (order && listed?.some((group) => group !== -1)) {
    if (listed.some((group) => group < 0 || group >= groups))
      throw module.misfit(order, `names a group that is not among the ${groups} with scales`);
    // There are thousands of matrices, so the list is read again when it is needed.
    return { fillsBlocks: groupsFillBlocks(listed), groupOf: (into: Scratch) => readWords(order, into) };
  }
  const size = groupSize(module, scales, columns, groups, configured);
  async function inRuns(into: Scratch): Promise<Int32Array> {
    const groupOf = into.words(columns);
    for (let column = 0; column < columns; column++) groupOf[column] = Math.floor(column / size);
    return groupOf;
  }
  return { fillsBlocks: groupsFillBlocks(await inRuns(scratch)), groupOf: inRuns };
}

function exactTypeOf(bits: number, isSymmetric: boolean): BlockType {
  if (bits === 8) return "Q8_0";
  return isSymmetric ? "Q4_0" : "Q4_1";
}

/** Where in its word AWQ puts each of eight rows. */
const AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7];

/** AWQ's GEMM form: qweight [C, R/8], qzeros [G, R/8] and scales [G, R]. */
export async function awqMatrix(module: Module, groupSizes: number[]): Promise<Matrix | undefined> {
  if (!module.has("qweight")) return undefined;
  const packed = module.take("qweight", WORDS, [ANY, ANY]);
  const [columns, width] = packed.shape as [number, number];
  const rows = 8 * width;
  const scales = module.take("scales", FLOAT_TYPES, [ANY, rows]);
  const groups = scales.shape[0] as number;
  const zeros = module.take("qzeros", WORDS, [groups, width]);
  const { fillsBlocks, groupOf } = await columnGroups(module, { scales }, { columns, groups }, groupSizes);

  async function load(scratch: Scratch) {
    const [words, zeroWords, scaleValues] = [
      await readWords(packed, scratch),
      await readWords(zeros, scratch),
      await readFloats(scales, scratch),
    ];
    // The words of eight rows lie far apart, so they are gathered once for all eight.
    const gathered = scratch.words(columns);
    let gatheredAt = -1;
    return {
      groupOf: await groupOf(scratch),
      readCodes(row: number, codes: Float32Array) {
        if (gatheredAt !== row >> 3) {
          gatheredAt = row >> 3;
          for (let column = 0; column < columns; column++)
            gathered[column] = words[column * width + gatheredAt] as number;
        }
        const place = AWQ_PLACES[row & 7] as number;
        for (let column = 0; column < columns; column++) codes[column] = codeAt(gathered[column], place, 4);
      },
      scale: (row: number, group: number) => scaleValues[group * rows + row] as number,
      zero: (row: number, group: number) =>
        codeAt(zeroWords[group * width + (row >> 3)], AWQ_PLACES[row & 7] as number, 4),
    };
  }
  return { name: module.label, rows, columns, groups, exactType: fillsBlocks ? "Q4_1" : undefined, load };
}

/**
 * GPTQ, with N codes in a word: qweight [C/N, R], qzeros [G, R/N], scales [G, R] and g_idx [C].
 * Its first format stores each zero less one.
 */
export async function gptqMatrix(
  module: Module,
  groupSizes: number[],
  zerosAreLow: boolean,
): Promise<Matrix | undefined> {
  if (!module.has("qweight")) return undefined;
  const packed = module.take("qweight", WORDS, [ANY, ANY]);
  const [height, rows] = packed.shape as [number, number];
  const scales = module.take("scales", FLOAT_TYPES, [ANY, rows]);
  const groups = scales.shape[0] as number;
  const zeros = module.take("qzeros", WORDS, [groups, ANY]);
  // A config may give some modules other bits than the rest.
  const bits = (32 * (zeros.shape[1] as number)) / rows;
  if (bits !== 4 && bits !== 8)
    throw module.misfit(zeros, `does not hold 4 or 8 bits for each of ${rows} rows`);
  const perWord = 32 / bits;
  const columns = height * perWord;
  const order = module.takeIfThere("g_idx", WORDS, [columns]);
  const { fillsBlocks, groupOf } = await columnGroups(
    module,
    { scales, order },
    { columns, groups },
    groupSizes,
  );

  const ones = bits === 4 ? 0x11111111 : 0x01010101;
  async function readZeros(scratch: Scratch): Promise<Int32Array> {
    const words = await readWords(zeros, scratch);
    // GPTQModel subtracts from whole words, so a zero of 0 has borrowed from the next.
    if (zerosAreLow) for (let at = 0; at < words.length; at++) words[at] = (words[at] as number) + ones;
    return words;
  }
  using forZeros = new Scratch();
  const isSymmetric = (await readZeros(forZeros)).every((word) => word === ones << (bits - 1));

  async function load(scratch: Scratch) {
    const [words, zeroWords, scaleValues] = [
      await readWords(packed, scratch),
      await readZeros(scratch),
      await readFloats(scales, scratch),
    ];
    return {
      groupOf: await groupOf(scratch),
      readCodes: (row: number, codes: Float32Array) => unpackRow(words, row, rows, bits, codes),
      scale: (row: number, group: number) => scaleValues[group * rows + row] as number,
      zero: (row: number, group: number) =>
        codeAt(zeroWords[Math.floor((group * rows + row) / perWord)], row % perWord, bits),
    };
  }
  const exactType = fillsBlocks ? exactTypeOf(bits, isSymmetric) : undefined;
  return { name: module.label, rows, columns, groups, exactType, load };
}

/** Scales for the whole tensor, for each row, for groups of a row, or for blocks of several rows. */
async function scaleGrid(
  module: Module,
  scales: StoredTensor,
  [rows, columns]: [number, number],
  sizes: number[],
) {
  const [height = 1, groups = 1, ...rest] = scales.shape;
  if (rest.length > 0) throw module.misfit(scales, "has too many dimensions");
  const order = module.takeIfThere("weight_g_idx", WORDS, [columns]);
  const rowsEach = groupSize(module, scales, rows, height, sizes);
  const indexOf = (row: number, group: number) => Math.floor(row / rowsEach) * groups + group;
  return { groups, indexOf, ...(await columnGroups(module, { scales, order }, { columns, groups }, sizes)) };
}

/**
 * compressed-tensors' pack-quantized form: weight_packed [R, C/N], weight_scale [R, G], weight_shape, and
 * weight_zero_point [R/N, G] unless every zero is the middle code.
 */
export async function packedMatrix(module: Module, groupSizes: number[]): Promise<Matrix | undefined> {
  if (!module.has("weight_packed")) return undefined;
  const size = await module.take("weight_shape", ["I64", "I32"], [2]).read();
  const [rows, columns] = [size.readInt32LE(0), size.readInt32LE(size.length / 2)];
  const packed = module.take("weight_packed", WORDS, [rows, ANY]);
  const width = packed.shape[1] as number;
  const bits = [4, 8].find((each) => Math.ceil((columns * each) / 32) === width);
  if (!bits) throw module.misfit(packed, `does not hold 4 or 8 bits for each of ${columns} columns`);
  const perWord = 32 / bits;
  const scales = module.take("weight_scale", FLOAT_TYPES);
  const grid = await scaleGrid(module, scales, [rows, columns], groupSizes);
  const { groups, indexOf, fillsBlocks, groupOf } = grid;
  const zeros = module.takeIfThere("weight_zero_point", WORDS, [Math.ceil(rows / perWord), groups]);

  const load = async (scratch: Scratch) => {
    const [words, scaleValues, zeroWords] = [
      await readWords(packed, scratch),
      await readFloats(scales, scratch),
      zeros && (await readWords(zeros, scratch)),
    ];
    return {
      groupOf: await groupOf(scratch),
      readCodes: (row: number, codes: Float32Array) => unpackRow(words, row * width, 1, bits, codes),
      scale: (row: number, group: number) => scaleValues[indexOf(row, group)] as number,
      zero: (row: number, group: number) =>
        zeroWords
          ? codeAt(zeroWords[Math.floor(row / perWord) * groups + group], row % perWord, bits)
          : 1 << (bits - 1),
    };
  };
  const exactType = fillsBlocks ? exactTypeOf(bits, !zeros) : undefined;
  return { name: module.label, rows, columns, groups, exactType, load };
}

const BYTE_VALUES: Record<string, Float32Array> = {
  ...FP8_VALUES,
  I8: Float32Array.from({ length: 256 }, (_, byte) => (byte << 24) >> 24),
};
const BYTES = Object.keys(BYTE_VALUES);
/** Whatever its name says, each is what a code is multiplied by. */
const SCALE_NAMES = ["weight_scale_inv", "weight_scale", "scale"];

/** A byte for each weight, as FP8 or as an integer: weight [R, C], and a grid of scales. */
export async function byteMatrix(module: Module, groupSizes: number[]): Promise<Matrix | undefined> {
  if (!module.has("weight", BYTES)) return undefined;
  const stored = module.take("weight", BYTES, [ANY, ANY]);
  const [rows, columns] = stored.shape as [number, number];
  const scales = module.take(SCALE_NAMES.find((name) => module.has(name)) ?? "weight_scale", FLOAT_TYPES);
  const grid = await scaleGrid(module, scales, [rows, columns], groupSizes);
  const { groups, indexOf, fillsBlocks, groupOf } = grid;
  const zeros = module.takeIfThere("weight_zero_point", [stored.dtype], scales.shape);
  const values = BYTE_VALUES[stored.dtype] as Float32Array;

  async function load(scratch: Scratch) {
    const [bytes, scaleValues, zeroBytes] = [
      await stored.read(scratch),
      await readFloats(scales, scratch),
      await zeros?.read(scratch),
    ];
    return {
      groupOf: await groupOf(scratch),
      readCodes(row: number, codes: Float32Array) {
        for (let column = 0; column < columns; column++)
          codes[column] = values[bytes[row * columns + column] as number] as number;
      },
      scale: (row: number, group: number) => scaleValues[indexOf(row, group)] as number,
      zero: (row: number, group: number) => values[zeroBytes?.[indexOf(row, group)] ?? 0] as number,
    };
  }
  const exactType = fillsBlocks && stored.dtype === "I8" ? "Q8_0" : undefined;
  return { name: module.label, rows, columns, groups, exactType, load };
}
