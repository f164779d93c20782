import { readFileSync, renameSync, truncateSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { randomFloats } from "../../dist/check/models/weights.js";
import { readModules } from "../../dist/model/checkpoint/module.js";
import { FP8_VALUES, HALF_VALUES, toHalf } from "../../dist/model/gguf/floats.js";
import { tensorOf } from "../../dist/model/import/quantized/matrix.js";
import { readScheme } from "../../dist/model/import/quantized/scheme.js";
import { prepareModel } from "../../dist/model/prepare.js";
import { checkpoint, writeFolder } from "../support/models-checkpoints.js";
import { rounded } from "../support/models-packers.js";
import { configOf, packMatrix, quantizeFolder, RECIPES } from "../support/models-quantized.js";
import { encodeSafetensors } from "../support/models-safetensors.js";
import { decode } from "./blocks.js";
import { expectOneLine, scratchFolder } from "./scratch.js";

test("every F16 survives a round trip, and any other number goes to the nearest", () => {
  const changed = [...HALF_VALUES.keys()].filter(
    (bits) => !Number.isNaN(HALF_VALUES[bits]) && toHalf(HALF_VALUES[bits]) !== bits,
  );
  expect(changed).toEqual([]);
  const property = fc.property(fc.float({ min: Math.fround(1e-7), max: 65_000, noNaN: true }), (value) => {
    const gap = (bits) => Math.abs(HALF_VALUES[bits] - value);
    const bits = toHalf(value);
    return gap(bits) <= Math.min(gap(bits - 1), gap(bits + 1));
  });
  fc.assert(property, { seed: 1, numRuns: 2000 });
  expect([65_520, -1e9].map((value) => HALF_VALUES[toHalf(value)])).toEqual([Infinity, -Infinity]);
});

test("the edges of FP8", () => {
  expect([0x01, 0x08, 0x7e, 0x7f, 0xb8].map((bits) => FP8_VALUES.F8_E4M3[bits])).toEqual([
    2 ** -9,
    2 ** -6,
    448,
    NaN,
    -1,
  ]);
  expect([0x01, 0x7b, 0x7c, 0xbc].map((bits) => FP8_VALUES.F8_E5M2[bits])).toEqual([
    2 ** -16,
    57_344,
    Infinity,
    -1,
  ]);
});

const ON_A_GRID = Object.keys(RECIPES).filter(
  (name) => !["transformers", "lmdeploy"].includes(RECIPES[name].maker),
);

test.each(ON_A_GRID)(
  "%s: 4-bit codes are kept, and other weights move by half a step at most",
  async (name) => {
    const [recipe, folder] = [RECIPES[name], scratchFolder()];
    const length = (unit) => fc.constantFrom(1, 2, 3, 5).map((count) => unit * count);
    // Weights that are all positive make a zero of 0, which GPTQ's first format stores as a borrow.
    const property = fc.asyncProperty(
      length(8),
      length(64),
      fc.constantFrom(0, 0.2),
      fc.nat(),
      async (rows, columns, mean, seed) => {
        const weights = randomFloats(seed, name, [rows, columns], { mean, deviation: 0.1 });
        await writeFolder(folder, {
          "config.json": { quantization_config: configOf(name) },
          "model.safetensors": encodeSafetensors(packMatrix(recipe, "m.", weights, [rows, columns])),
        });
        const matrix = await readScheme(folder).matrixOf((await readModules(folder))[0]);
        const type = matrix.exactType ?? "Q8_0";
        expect(type).toBe(recipe.type);
        const pieces = [];
        for await (const piece of tensorOf(matrix, type).pieces(100)) pieces.push(Buffer.from(piece));

        const source = rounded(
          recipe,
          weights,
          [rows, columns],
          recipe.maker === "compressed-tensors" ? 8 : 11,
        );
        const stored = [...decode(Buffer.concat(pieces), type)];
        expect(stored).toHaveLength(weights.length);
        const isRight = ({ code, step, offset, weight }, at) => {
          const gap = Math.abs(weight - source.weightAt(at));
          if (type === "Q8_0") return code > -128 && gap <= 0.57 * step;
          return code === source.codes[at] && gap <= (type === "Q4_0" ? 0 : Math.abs(offset) * 2 ** -11);
        };
        expect(stored.findIndex((each, at) => !isRight(each, at))).toBe(-1);
      },
    );
    await fc.assert(property, { seed: 1, numRuns: 12 });
  },
);

const UP = "model.layers.1.mlp.up_proj";

async function quantized(scheme, edit, name = "qwen2") {
  const folder = scratchFolder();
  await quantizeFolder(await checkpoint(name), folder, scheme, edit);
  return folder;
}

const importOf = async (folder) => (await prepareModel(folder, { cacheDir: scratchFolder() })).path;

describe("a faulty checkpoint is refused in one line that names the tensor", () => {
  const drop = (part) => (tensors) => delete tensors[`${UP}.${part}`];
  const set = (part, fields) => (tensors) => Object.assign(tensors[`${UP}.${part}`], fields);
  const spoil =
    (part, ...bytes) =>
    (tensors) =>
      tensors[`${UP}.${part}`].bytes.set(bytes);
  const extra = (tensors) => Object.assign(tensors, { [`${UP}.smooth`]: tensors[`${UP}.scales`] });

  test.each([
    ["AWQ", /has no model\.layers\.1\.mlp\.up_proj\.qzeros/, drop("qzeros")],
    [
      "AWQ",
      /up_proj\.scales is F16 \[4, 48\], and should have the shape \[any, 96\]/,
      set("scales", { shape: [4, 48] }),
    ],
    ["AWQ", /up_proj\.qweight is F32 .* should be I32/, set("qweight", { dtype: "F32" })],
    ["AWQ", /the data of \S+up_proj\.qweight does not match its shape/, set("qweight", { shape: [64, 11] })],
    ["AWQ", /up_proj has a weight that is NaN/, spoil("scales", 0, 0x7e)],
    ["AWQ", /up_proj\.smooth has no place/, extra],
    ["GPTQ, act-order", /up_proj\.g_idx .* names a group that is not among the 2/, spoil("g_idx", 2)],
    [
      "GPTQ, act-order",
      /up_proj\.qzeros .* does not hold 4 or 8 bits/,
      set("qzeros", { shape: [2, 6], bytes: Buffer.alloc(48) }),
    ],
    [
      "W4A16, asymmetric",
      /up_proj\.weight_packed .* for each of 40 columns/,
      spoil("weight_shape", 96, 0, 0, 0, 0, 0, 0, 0, 40),
    ],
    ["FP8 by block", /has no \S+up_proj\.weight_scale/, drop("weight_scale_inv")],
    ["FP8 by block", /up_proj has a weight that is NaN/, spoil("weight", 0x7f)],
    [
      "FP8 by block",
      /up_proj\.weight_scale_inv .* cannot divide 64 weights/,
      set("weight_scale_inv", { shape: [2, 3] }),
    ],
    [
      "FP8 by tensor",
      /up_proj has weights of \[64, 96\], and config\.json says \[96, 64\]/,
      set("weight", { shape: [64, 96] }),
    ],
  ])("%s: %s", async (scheme, message, edit) => {
    await expectOneLine(importOf(await quantized(scheme, edit)), message);
  });

  test("one that is cut short anywhere", async () => {
    const folder = await quantized("AWQ");
    const path = join(folder, "model.safetensors");
    const whole = readFileSync(path);
    const dataStart = 8 + whole.readUInt32LE();
    for (const share of [0.999, 0.5, 0.1, 0]) {
      truncateSync(path, dataStart + Math.floor(share * (whole.length - dataStart)));
      await expectOneLine(
        importOf(folder),
        /is truncated: .* and \S+\.(weight|bias|qweight|qzeros|scales) ends at/,
      );
    }
  });
});

describe("other ways to save the same weights give the same file", () => {
  async function expectSame(scheme, change, edit) {
    const [plain, other] = [await quantized(scheme), await quantized(scheme, edit)];
    await change(other, JSON.parse(readFileSync(join(other, "config.json"))));
    expect(readFileSync(await importOf(other)).equals(readFileSync(await importOf(plain)))).toBe(true);
  }

  test("AutoGPTQ's own file names", () =>
    expectSame(
      "GPTQ, act-order",
      (folder, { quantization_config: { quant_method, ...settings }, ...config }) => {
        renameSync(join(folder, "model.safetensors"), join(folder, "gptq_model-4bit-32g.safetensors"));
        return writeFolder(folder, { "config.json": config, "quantize_config.json": settings });
      },
    ));

  test("the first AutoAWQ's settings", () =>
    expectSame("AWQ", (folder, { quantization_config, ...config }) => {
      const settings = { zero_point: true, q_group_size: 32, w_bit: 4, version: "GEMM" };
      return writeFolder(folder, { "config.json": config, "quant_config.json": settings });
    }));

  test("vLLM's FP8, with one number for a scale, and scales for activations and KV", () =>
    expectSame(
      "FP8 by tensor",
      () => {},
      (tensors) => {
        for (const name of Object.keys(tensors).filter((each) => each.endsWith("_inv"))) {
          const scale = { ...tensors[name], shape: [] };
          delete tensors[name];
          for (const part of ["weight_scale", "input_scale", "k_scale"])
            tensors[name.replace("weight_scale_inv", part)] = scale;
        }
      },
    ));
});

test("an expert whose act-order moved no column is stored like the others", async () => {
  const inOrder = Buffer.from(Int32Array.from({ length: 64 }, (_, column) => column >> 5).buffer);
  const edit = (tensors) => tensors["model.layers.0.block_sparse_moe.experts.0.w1.g_idx"].bytes.set(inOrder);
  const sizeWith = async (change) =>
    readFileSync(await importOf(await quantized("GPTQ, act-order", change, "mixtral"))).length;
  expect(await sizeWith(edit)).toBe(await sizeWith());
});
