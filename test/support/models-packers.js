// One matrix in each maker's layout. A packer gives its tensors by name, as [dtype, shape, values].
import { FP8_VALUES } from "../../dist/model/gguf/floats.js";

const { fround, floor, max, min, ceil, abs } = Math;
const FP8_LARGEST = 448;
const SINGLE = new Float32Array(1);
const SINGLE_BITS = new Int32Array(SINGLE.buffer);

const clamp = (value, least, most) => min(most, max(least, value));

function roundToEven(value) {
  const nearest = floor(value + 0.5);
  return nearest - value === 0.5 && nearest % 2 !== 0 ? nearest - 1 : nearest;
}

/** The bits of the nearest E4M3. */
function toFp8(value) {
  SINGLE[0] = clamp(value, -FP8_LARGEST, FP8_LARGEST);
  const above = max(((SINGLE_BITS[0] >>> 23) & 255) - 121, 0);
  return (
    ((SINGLE_BITS[0] >>> 24) & 128) | ((above << 3) + roundToEven((abs(SINGLE[0]) * 512) / (1 << above)))
  );
}

/** The blocks of weights that share a scale, with the least and the most of each. */
function blocksOf({ blockRows = 1, group, actOrder }, weights, [rows, columns]) {
  const width = group ?? columns;
  const groupOf = Int32Array.from(
    { length: columns },
    (_, at) => (actOrder ? (at * 7) % columns : at) / width,
  );
  const grid = [ceil(rows / blockRows), ceil(columns / width)];
  const [least, most] = [0, 0].map(() => new Float64Array(grid[0] * grid[1]));
  const blockOf = new Int32Array(weights.length);
  for (let row = 0, at = 0; row < rows; row++) {
    const first = floor(row / blockRows) * grid[1];
    for (let column = 0; column < columns; column++, at++) {
      const block = first + groupOf[column];
      blockOf[at] = block;
      if (weights[at] < least[block]) least[block] = weights[at];
      if (weights[at] > most[block]) most[block] = weights[at];
    }
  }
  return {
    grid,
    groupOf,
    blockOf,
    least,
    most,
    largest: most.map((each, block) => max(each, -least[block])),
  };
}

/** Round to nearest, with scales of `scaleBits` significant bits. Integer codes are unsigned. */
export function rounded(recipe, weights, shape, scaleBits) {
  const { grid, groupOf, blockOf, least, most, largest } = blocksOf(recipe, weights, shape);
  const top = 2 ** recipe.bits - 1;
  const scales = largest.map((each, block) => {
    const span = recipe.zeros ? most[block] - least[block] : 2 * each;
    SINGLE[0] = max(recipe.float ? each / FP8_LARGEST : span / top, 2 ** -14);
    SINGLE_BITS[0] &= -(1 << (24 - scaleBits));
    return SINGLE[0];
  });
  const zeros = scales.map((scale, block) =>
    recipe.zeros ? clamp(floor(0.5 - least[block] / scale), 0, top) : (top + 1) / 2,
  );
  const codes = new Uint8Array(weights.length);
  for (let at = 0; at < codes.length; at++) {
    const scaled = weights[at] / scales[blockOf[at]];
    codes[at] = recipe.float ? toFp8(scaled) : clamp(floor(scaled + 0.5) + zeros[blockOf[at]], 0, top);
  }
  const weightAt = (at) =>
    scales[blockOf[at]] * (recipe.float ? FP8_VALUES.F8_E4M3[codes[at]] : codes[at] - zeros[blockOf[at]]);
  return { grid, groupOf, scales, zeros, codes, weightAt };
}

/**
 * Packs a [height, width] grid of codes into words, along its rows or its columns. `transposed` swaps the two
 * dimensions of the result, and `places` says where in a word each code goes.
 */
function words(codes, [height, width], bits, { alongRows = false, transposed = false, places } = {}) {
  const perWord = 32 / bits;
  const [tall, wide] = alongRows ? [ceil(height / perWord), width] : [height, ceil(width / perWord)];
  const packed = new Int32Array(tall * wide);
  for (let row = 0; row < height; row++) {
    for (let column = 0; column < width; column++) {
      const down = alongRows ? floor(row / perWord) : row;
      const across = alongRows ? column : floor(column / perWord);
      const place = (alongRows ? row : column) % perWord;
      packed[transposed ? across * tall + down : down * wide + across] |=
        codes[row * width + column] << (bits * (places ? places[place] : place));
    }
  }
  return ["I32", transposed ? [wide, tall] : [tall, wide], packed];
}

const transposedScales = (scales, [rows, groups]) => [
  "F16",
  [groups, rows],
  scales.map((_, at) => scales[(at % rows) * groups + floor(at / rows)]),
];

function awq(recipe, weights, shape) {
  const { grid, scales, zeros, codes } = rounded(recipe, weights, shape, 11);
  const order = { alongRows: true, transposed: true, places: [0, 4, 1, 5, 2, 6, 3, 7] };
  return {
    qweight: words(codes, shape, 4, order),
    qzeros: words(zeros, grid, 4, order),
    scales: transposedScales(scales, grid),
  };
}

function gptq(recipe, weights, shape) {
  const { grid, groupOf, scales, zeros, codes } = rounded(recipe, weights, shape, 11);
  const qzeros = words(zeros, grid, recipe.bits, { alongRows: true, transposed: true });
  if (recipe.form !== "gptq_v2")
    qzeros[2] = qzeros[2].map((word) => word - (recipe.bits === 4 ? 0x11111111 : 0x01010101));
  return {
    qweight: words(codes, shape, recipe.bits, { transposed: true }),
    qzeros,
    scales: transposedScales(scales, grid),
    g_idx: ["I32", [shape[1]], groupOf],
    ...(recipe.maker === "AutoGPTQ" && { bias: ["F16", [shape[0]], new Float32Array(shape[0])] }),
  };
}

function compressedTensors(recipe, weights, shape) {
  const { grid, scales, zeros, codes } = rounded(recipe, weights, shape, 8);
  const halves = Uint16Array.from(new Uint32Array(Float32Array.from(scales).buffer), (bits) => bits >>> 16);
  const weight_scale = ["BF16", grid, halves];
  if (recipe.float) return { weight: ["F8_E4M3", shape, codes], weight_scale };
  if (recipe.form !== "pack-quantized")
    return { weight: ["I8", shape, codes.map((code) => code - 128)], weight_scale };
  return {
    weight_packed: words(codes, shape, recipe.bits),
    weight_scale,
    weight_shape: ["I64", [2], BigInt64Array.from(shape, BigInt)],
    ...(recipe.zeros && { weight_zero_point: words(zeros, grid, recipe.bits, { alongRows: true }) }),
  };
}

// These two makers choose the scales themselves, in 32-bit arithmetic.

function transformersFp8(recipe, weights, shape) {
  const { grid, blockOf, largest } = blocksOf(recipe, weights, shape);
  const factors = largest.map((each) => fround(fround(1 / each) * FP8_LARGEST));
  const codes = new Uint8Array(weights.length);
  for (let at = 0; at < codes.length; at++) codes[at] = toFp8(weights[at] * factors[blockOf[at]]);
  return {
    weight: ["F8_E4M3", shape, codes],
    weight_scale_inv: ["F32", grid, Float32Array.from(factors, (each) => 1 / each)],
  };
}

function lmdeploy(recipe, weights, shape) {
  const { grid, blockOf, largest } = blocksOf(recipe, weights, shape);
  const scales = Float32Array.from(largest, (each) => each / (recipe.float ? FP8_LARGEST : 127));
  const codes = new Uint8Array(weights.length);
  for (let at = 0; at < codes.length; at++) {
    const scaled = fround(weights[at] / scales[blockOf[at]]);
    codes[at] = recipe.float ? toFp8(scaled) : roundToEven(scaled);
  }
  return { weight: [recipe.float ? "F8_E4M3" : "I8", shape, codes], scale: ["F32", grid, scales] };
}

export const PACKERS = {
  AutoAWQ: awq,
  AutoGPTQ: gptq,
  GPTQModel: gptq,
  transformers: transformersFp8,
  "compressed-tensors": compressedTensors,
  lmdeploy,
};
